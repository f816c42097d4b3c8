import shutil

import pytest

from ns_splat.scene.similarity import Similarity
from tests import scenes
from tests.host.conftest import report, run, train


@pytest.fixture
def refusal(tmp_path, capsys):
    """Runs a command that must be refused, and gives its one line."""

    def refused(method, *arguments):
        capsys.readouterr()
        folder = train(tmp_path / "out", method, *arguments, code=1)
        (line,) = (line for line in capsys.readouterr().err.splitlines() if line.startswith("Error: "))
        assert line == f"Error: {report(folder)['error']}"
        assert (folder / "report.html").exists()
        assert not (folder / "splat.ply").exists()
        return line

    return refused


def test_captures_that_are_not_there(refusal, tmp_path):
    assert "--data" in refusal("splat")
    assert "--data" in refusal("reorg")
    assert "nowhere: no such" in refusal("splat", "--data", tmp_path / "nowhere")
    assert "no COLMAP model" in refusal("splat", "--data", tmp_path)


def test_a_broken_held_out_photo_is_left_out_by_name(tmp_path, capture):
    broken = shutil.copytree(capture, tmp_path / "broken") / "images" / "08.png"
    broken.write_bytes(broken.read_bytes()[:300])
    facts = report(train(tmp_path, "splat", "--data", tmp_path / "broken", "--max-num-iterations", 5, "--budget", 400))
    assert "08.png" in " ".join(facts["notices"]) and "08.png" not in facts["held_out_photos"]


def test_splats_that_cannot_be_used(refusal, tmp_path, capture, splat_run):
    (tmp_path / "cut.ply").write_bytes((splat_run / "splat.ply").read_bytes()[:5000])
    assert "cut.ply" in refusal("reorg", "--data", capture, "--splat", tmp_path / "cut.ply")
    assert "points.ply" in refusal("reorg", "--data", capture, "--splat", capture / "points.ply")
    elsewhere = scenes.write_capture(tmp_path / "elsewhere", *scenes.generated(seed=5))
    assert "does not fit the photos" in refusal("reorg", "--data", elsewhere, "--splat", splat_run)


def test_a_real_splat_of_another_place(refusal, data):
    assert "does not fit" in refusal(
        "reorg", "--data", data / "castle/whole", "--splat", data / "fountain/opensplat.ply"
    )


@pytest.mark.parametrize(
    "arguments",
    [("--budget", "many"), ("--holdout", 1), ("--max-num-iterations", 0), ("--rounds", -1), ("--max-pixels", 0)],
)
def test_flags_out_of_range(refusal, capture, arguments):
    assert arguments[0] in refusal("reorg", "--data", capture, *arguments)


@pytest.mark.parametrize(
    ("flags", "unused"),
    [
        (["--strategy", "mcmc"], "--strategy"),
        (["--rounds", 0, "--paper"], "--paper"),
        (["--paper", "--pipeline.model.rim", True], "--pipeline.model.rim"),
        (["--machine.device-type", "cpu", "--rasteriser", "gsplat"], "--rasteriser"),
    ],
)
def test_a_flag_that_would_be_ignored(refusal, splat_run, flags, unused):
    assert f"{unused} would have no effect" in refusal("reorg", "--splat", splat_run, *flags)


def test_an_output_that_cannot_be_written(refusal, tmp_path, capture):
    assert ".obj" in refusal("splat", "--data", capture, "--output", tmp_path / "result.obj")


def test_inputs_are_never_written_to(refusal, tmp_path, capture, splat_run, reorg_run):
    assert "input" in refusal("splat", "--data", capture, "--output", capture / "points.ply")
    assert "input" in refusal("reorg", "--splat", splat_run, "--output", splat_run / "splat.ply")
    before = {path: path.read_bytes() for path in reorg_run.iterdir() if path.is_file()}
    train(reorg_run.parents[2], "reorg", "--splat", reorg_run, code=1)
    assert before == {path: path.read_bytes() for path in reorg_run.iterdir() if path.is_file()}


def test_resumes_that_cannot_work(refusal, tmp_path, splat_run):
    assert "no checkpoint" in refusal("splat", "--load-dir", tmp_path)
    assert "--splat" in refusal("reorg", "--load-dir", splat_run)
    assert "--holdout 8" in refusal("splat", "--load-dir", splat_run, "--holdout", 3)
    assert "total" in refusal("splat", "--load-dir", splat_run, "--max-num-iterations", 10)
    assert "input" in refusal("splat", "--load-dir", splat_run, "--output", splat_run / "splat.ply")
    moved = scenes.write_capture(tmp_path / "moved", *scenes.moved(*scenes.generated(), Similarity(scale=2.0)))
    assert "cameras" in refusal("splat", "--load-dir", splat_run, "--data", moved)
    (tmp_path / "step-000000001.ckpt").write_bytes(next(splat_run.glob("*/*.ckpt")).read_bytes()[:999])
    assert "damaged" in refusal("splat", "--load-dir", tmp_path)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--machine.num-devices", 0], "1 or more"), (["--machine.num-machines", 2], "--machine.dist-url")],
)
def test_processes_that_cannot_meet(capture, capsys, flags, cause):
    assert run("ns-train", "splat", "--data", capture, *flags) == 1
    assert cause in capsys.readouterr().err
