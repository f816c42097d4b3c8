"""The ways to a smaller splat on the simulated GPU. Each passes Gaussians between the device and the host's merging."""

from unittest import mock

import pytest

import ns_instgs
import ns_reorg
from ns_instgs import finding
from ns_splat.files.splats import write_splat
from ns_splat.shrinking import views
from tests import scenes
from tests.device.simulation import simulated_gpu
from tests.instgs import toys


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toys")
    write_splat(toys.trained()[0], folder / "plain.ply")
    return {"splat": folder / "plain.ply", "data": scenes.write_capture(folder / "capture", *toys.generated())}


@pytest.mark.parametrize("names", [["splat"], ["splat", "data"]], ids=["without photos", "with photos"])
def test_reorg_meets_a_size(given, names, tmp_path, monkeypatch):
    monkeypatch.setattr(views, "_FOCAL", 100.0)
    monkeypatch.setattr(views, "_SIDE", 96)
    output = tmp_path / "a.sog"
    inputs = {name: given[name] for name in names}
    with simulated_gpu():
        result = ns_reorg.run(**inputs, budget="20kB", output=output, max_num_iterations=15, output_dir=tmp_path)
    assert result.report["device"].startswith("cuda")
    assert 15_000 < output.stat().st_size <= 20_000


def test_instgs_merges_the_background_and_makes_levels_of_detail(given, tmp_path):
    def ducks(gaussians, *_):
        return [toys.known_repeat(gaussians)]

    with simulated_gpu(), mock.patch.object(finding, "find_repeats", ducks):
        report = ns_instgs.run(**given, background_share=0.5, max_num_iterations=160, output_dir=tmp_path).report
    assert report["device"].startswith("cuda")
    assert report["background_gaussians_after"] < report["background_gaussians_before"]
    assert report["factors"]["levels_of_detail"] < 1
