"""Short runs on real photos, scored on held-out ones. Each floor lies between the true figure and a broken step's."""

import ns_reorg
import ns_splat


def test_splat_on_a_phone_video(data, tmp_path):
    """It scores 29.6 dB, and 24.8 without densification."""
    result = ns_splat.run(
        data=data / "fox", max_pixels=20_000, budget=5000, max_num_iterations=600, output_dir=tmp_path
    )
    assert len(result.gaussians) == 5000
    assert result.psnr > 28


def test_reorg_shrinks_another_tool_s_splat_to_a_fifth(data, tmp_path):
    """It scores 26.2 dB, 22.6 without resampling, and 23.5 at the rates of continued training."""
    result = ns_reorg.run(
        data=data / "fountain",
        splat=data / "fountain/opensplat.ply",
        holdout=8,
        max_pixels=30_000,
        budget="20%",
        max_num_iterations=400,
        output_dir=tmp_path,
    )
    assert len(result.gaussians) == len(result.before) // 5
    assert result.psnr > 24.8 and result.psnr_gain > 2
