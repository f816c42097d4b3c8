"""Floors on real photos: two halves of `castle`, each trained by OpenSplat, and the steps whose loss they catch."""

import json
import shutil

import pytest

import ns_graphreg
from ns_graphreg.graph import quick_graph
from ns_graphreg.parts import Part
from ns_graphreg.register import register
from ns_splat.align.given import read_transforms
from ns_splat.align.score import errors, score_run
from ns_splat.files.splats import read_splat

DEGREES = 0.08  # It reaches 0.049.
POSITION = 0.0006  # It reaches 0.00037.
GAIN = 3.0  # dB over the plain union, on each part's held-out photos. It reaches 4.1 and 6.2.


@pytest.fixture(scope="module")
def castle(data, tmp_path_factory):
    """A function that runs the method, and gives its result and its errors."""
    folder = tmp_path_factory.mktemp("castle")
    runs = [folder / "part_a", folder / "part_b"]
    for run in runs:
        run.mkdir()
        shutil.copy(data / "castle" / run.name / "opensplat.ply", run / "splat.ply")
        (run / "report.json").write_text(json.dumps({"capture": str(data / "castle" / run.name), "holdout": 8}))

    def merged(**options):
        result = ns_graphreg.run(splats=runs, output_dir=folder, device="cpu", **options)
        return result, score_run(result.folder, data / "castle/truth.json")["inputs"][0]

    return merged


def gains(result):
    return [row["merged"] - row["union"] for row in result.report["psnr_by_source"].values()]


def test_the_halves_register_and_their_merge_beats_the_union_at_half_its_size(castle):
    result, error = castle(max_num_iterations=200, budget="50%")
    assert error["rre"] < DEGREES and error["position"] < POSITION
    assert len(result.gaussians) <= result.report["input_gaussians"] / 2
    assert min(gains(result)) > GAIN


def test_the_halves_register_without_their_photos(data):
    truth = read_transforms(data / "castle/truth.json")
    parts = [Part(read_splat(data / f"castle/part_{name}/opensplat.ply").to("cpu")) for name in "ab"]
    found = register(parts, list(map(quick_graph, parts))).poses[1]
    error = errors(found, truth["part_a"].inverse() @ truth["part_b"], parts[1].probes, parts[1].size)
    assert error["rre"] < 2 * DEGREES and error["position"] < 2 * POSITION  # It reaches 0.095 and 0.00048.


def test_the_floor_catches_a_pose_that_ends_with_icp(castle, monkeypatch):
    # The castle is so symmetric that its mirror image fits as well as an unrefined pose.
    monkeypatch.setattr("ns_graphreg.pair.mirror_fits_better", lambda *_: False)
    _, error = castle(align_only=True, ablation={"refine": False, "nodes": "keypoints"})
    assert error["rre"] > DEGREES and error["position"] > POSITION


def test_the_floor_catches_a_merge_that_is_not_optimised(castle):
    result, _ = castle(max_num_iterations=1, budget="50%")
    assert max(gains(result)) < GAIN
