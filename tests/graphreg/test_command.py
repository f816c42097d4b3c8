"""`ns-train graphreg`, and the commands that open its runs."""

import json
import shutil

import numpy as np
import pytest

from ns_graphreg.parts import Part
from ns_splat import cli
from ns_splat.files.captures import read_capture
from ns_splat.files.runs import load_splat
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene.similarity import Similarity
from tests.graphreg import yard
from tests.host.conftest import report, run, train

pytest.importorskip("nerfstudio")
QUICK = ["--ablation.nodes", "keypoints"]
FRAME = yard.frame(7)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs") / "yard [b] <i>"
    parts = {"west": yard.part(-3, 1.5, 0, photos=5), "east": yard.part(-1.5, 3, 1, FRAME, photos=5, gain=0.8)}
    parts["elsewhere"] = yard.part(-2, 2, 2, yard.frame(8), photos=5, place=1)
    truth = {"west": np.eye(4).tolist(), "east": FRAME.matrix.tolist()}
    runs = {name: yard.write_run(folder / name, part) for name, part in parts.items()}
    (folder / "truth.json").write_text(json.dumps({"world_from_source": truth}))
    return runs | {"truth": folder / "truth.json"}


@pytest.fixture(scope="module")
def merged(tmp_path_factory, inputs):
    """With SAM and DINOv2."""
    folder = tmp_path_factory.mktemp("merged")
    flags = ["--ablation.nodes", "all", "--max-num-iterations", 200]
    return train(folder, "graphreg", "--splats", inputs["west"], inputs["east"], *flags)


def score(folder, truth, capsys):
    capsys.readouterr()
    cli.main(["score", str(folder), "--truth", str(truth), "--json"])
    return json.loads(capsys.readouterr().out)


def test_a_merge_is_aligned_and_holds_the_overlap_once(merged, inputs, capsys):
    facts, (row,) = report(merged), score(merged, inputs["truth"], capsys)["inputs"]
    assert row["rre"] < 0.2 and row["rse"] < 0.003 and row["position"] < 0.003
    assert [entry["source"] for entry in facts["transforms"]] == [str(inputs["west"]), str(inputs["east"])]
    assert facts["gaussians"] == len(read_splat(merged / "splat.ply")) <= 0.8 * facts["input_gaussians"]
    assert facts["pairs"][0]["matched_objects"] >= 3
    assert facts["exposure_gains"][1] == pytest.approx([1.25] * 3, rel=0.03)
    assert "<i>" not in (merged / "report.html").read_text()


def test_ns_eval_compares_the_merge_with_its_sources(merged, tmp_path, monkeypatch):
    monkeypatch.setattr("ns_splat.host.pipeline.load_lpips", lambda _: None)
    assert run("ns-eval", "--load-config", merged / "config.yml", "--output-path", tmp_path / "out.json") == 0
    found = json.loads((tmp_path / "out.json").read_text())["results"]
    assert min(found[f"source_{number}_{name}_psnr"] for number in (1, 2) for name in ("merged", "union")) > 30
    # The first held-out photo shows only its own part, which is exact. The second shows some of the other too.
    assert found["source_1_alone_psnr"] > 40 and found["source_2_alone_psnr"] < 25


def test_a_merge_resumes_without_registering_again(merged, tmp_path, monkeypatch):
    monkeypatch.setattr("ns_graphreg.method.search", None)
    facts = report(train(tmp_path, "graphreg", "--load-dir", merged, "--max-num-iterations", 210))
    assert facts["steps"] == 210
    assert facts["transforms"] == report(merged)["transforms"]


def test_an_earlier_merge_takes_a_bare_file_and_by_default_no_model(merged, tmp_path, monkeypatch):
    monkeypatch.setattr("ns_graphreg.graph.find_objects", None)
    frame = yard.frame(9)
    write_splat(yard.splat(-1, 2, 5).transformed(frame.inverse()), tmp_path / "more.spz")
    folder = train(tmp_path, "graphreg", "--splats", merged, tmp_path / "more.spz", "--max-num-iterations", 60)
    found = Similarity.from_matrix(report(folder)["transforms"][1]["world_from_source"])
    assert np.abs((found @ frame.inverse()).matrix - np.eye(4)).max() < 0.01
    assert report(folder)["psnr_by_source"].keys() == {"1"}


@pytest.mark.parametrize("held_out", [["1-0.png"], []])
def test_a_bare_file_s_renders_are_trained_on_beside_photos_but_never_scored(tmp_path, monkeypatch, held_out):
    east = yard.part(-1.5, 3, 1)
    monkeypatch.setattr("ns_graphreg.parts.select_views", lambda *_: east.cameras)
    monkeypatch.setenv("NS_SPLAT_CACHE", str(tmp_path / "cache"))
    write_splat(east.gaussians, tmp_path / "east.ply")
    west = yard.part(-3, 1.5, 0, photos=5)
    splats = [yard.write_run(tmp_path / "west", west if held_out else Part(west.gaussians, west.photos))]
    folder = train(tmp_path, "graphreg", "--splats", *splats, tmp_path / "east.ply", "--max-num-iterations", 2, *QUICK)
    assert report(folder)["held_out_photos"] == held_out
    assert bool(report(folder)["scores"]) == bool(held_out)
    # A later run takes this split, even if it asks for another.
    training, scored = read_capture(load_splat(folder).capture).split(2)
    assert [shot.name for shot in scored] == held_out
    assert sum(shot.name.startswith("2-") for shot in training) == len(east.cameras)


def test_what_does_not_fit_is_left_out_and_the_rest_is_written(inputs, tmp_path, capsys):
    splats = [inputs[name] for name in ("west", "elsewhere", "east")]
    folder = train(tmp_path, "graphreg", "--splats", *splats, "--align-only", *QUICK, code=1)
    said = capsys.readouterr()
    assert (
        "elsewhere was left out" in said.err and "start.json --align-only True --ablation.nodes keypoints\n" in said.out
    )
    entries = report(folder)["transforms"]
    assert [entry["accepted"] for entry in entries] == [True, False, True]
    assert entries[1]["world_from_source"] is None and entries[1]["reason"]
    assert sorted(path.name for path in (folder / "aligned").iterdir()) == ["1.ply", "3.ply"]
    moved, whole = read_splat(folder / "aligned/3.ply"), read_splat(folder / "splat.ply")
    original = yard.splat(-1.5, 3, 1, gain=0.8)
    assert np.abs(moved.means - original.means).max() < 0.02
    assert np.allclose(moved.sh, original.sh, atol=1e-5)
    assert len(whole) == len(moved) + len(read_splat(inputs["west"] / "splat.ply"))


def test_point_pairs_place_a_splat_without_any_graph(inputs, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("ns_graphreg.matching.cliques.CliqueSearch.best", lambda *_: [])
    world = np.array([[-1, -1.5, 0], [1, -1, 0], [0, 1.5, 0], [1, 1, 0.5]])
    clicked = FRAME.inverse().apply(world + np.random.default_rng(0).normal(size=(4, 3)) * 0.06)
    (tmp_path / "start.json").write_text(
        json.dumps({"point_pairs": {"east": {"source": clicked.tolist(), "world": world.tolist()}}})
    )
    flags = ["--splats", inputs["west"], inputs["east"], "--start", tmp_path / "start.json", "--align-only", *QUICK]
    assert score(train(tmp_path, "graphreg", *flags), inputs["truth"], capsys)["accurate"] == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--splats", "west"], "2 to 32 splats"),
        (["--splats", "west", "absent.ply"], "absent.ply"),
        (["--splats", "west", "east", "--budget", "many"], "--budget many"),
        (["--splats", "west", "east", "--align-only", "--budget", "50%"], "trains nothing"),
        (["--splats", "west", "east", "--strategy", "mcmc"], "--strategy would have no effect"),
        (["--splats", "west", "east", "--holdout", "4"], "--holdout would have no effect"),
        (["--splats", "west", "elsewhere", "--start", "truth"], "'east' is no input"),
        (["--splats", "west", "east", "--sam", "absent.pth"], "absent.pth: no such file"),
    ],
)
def test_bad_input_gets_one_line_and_both_reports(inputs, tmp_path, capsys, flags, message):
    folder = train(tmp_path, "graphreg", *(inputs.get(flag, flag) for flag in flags), code=1)
    assert message in capsys.readouterr().err
    assert message in report(folder)["error"] and (folder / "report.html").exists()


def test_a_moved_merge_keeps_its_photos_and_never_overwrites_an_input(merged, inputs, tmp_path):
    moved = shutil.copytree(merged, tmp_path / "moved")
    assert load_splat(moved).capture == moved / "views"
    resumed = train(tmp_path / "a", "graphreg", "--load-dir", moved, "--max-num-iterations", 201)
    assert report(resumed)["capture"] == str(resumed / "views")
    before = (inputs["west"] / "splat.ply").read_bytes()
    train(tmp_path / "b", "graphreg", "--load-dir", moved, "--output", inputs["west"] / "splat.ply", code=1)
    assert (inputs["west"] / "splat.ply").read_bytes() == before


def test_photos_that_no_longer_fit_are_not_used_and_a_tiny_splat_is_refused(inputs, tmp_path):
    changed = shutil.copytree(inputs["west"], tmp_path / "changed")
    write_splat(yard.splat(-3, 3, 0)[:100].transformed(yard.frame(11)), changed / "splat.ply")
    facts = report(train(tmp_path, "graphreg", "--splats", changed, inputs["east"], *QUICK, code=1))
    assert any("no longer fits the photos" in notice for notice in facts["notices"])
    assert [entry["accepted"] for entry in facts["transforms"]] == [True, False]
