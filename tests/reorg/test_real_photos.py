"""Short runs on real photos, scored on held-out ones. Each floor lies between the true figure and a broken step's."""

import pytest

import ns_reorg
import ns_splat


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return {"max_pixels": 20_000, "output_dir": tmp_path_factory.mktemp("fox")}


@pytest.fixture(scope="module")
def fox(data, small):
    return ns_splat.run(data=data / "fox", budget=5000, max_num_iterations=600, **small)


def test_splat_on_a_phone_video(fox):
    """Without densification it scores 24.8 dB."""
    assert len(fox.gaussians) == 5000
    assert fox.psnr > 27


def test_reorg_halves_that_splat(fox, small):
    """Without resampling it scores 21.1 dB, and at the rates of continued training 27.5."""
    result = ns_reorg.run(splat=fox.folder, budget="50%", max_num_iterations=500, **small)
    assert len(result.gaussians) == 2500
    assert result.psnr > 28.2
    assert result.psnr_gain == pytest.approx(result.psnr - fox.psnr, abs=0.01)
