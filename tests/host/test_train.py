import signal
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from ns_splat.files.captures import host_frames, read_capture
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene.similarity import Similarity
from tests import scenes
from tests.host.conftest import flags, free_port, report, run, start, train

HELD_OUT = scenes.split(scenes.generated()[0])[1]


def held_out_psnr(folder, photos=HELD_OUT):
    """Of the written file, in the capture's own frame."""
    return scenes.psnr(read_splat(folder / "splat.ply").to("cpu"), photos)


def test_a_run_leaves_its_splat_and_reports(any_run, capture):
    facts = report(any_run)
    assert facts["gaussians"] == len(read_splat(any_run / "splat.ply")) == 1200
    assert facts["held_out_photos"] == ["00.png", "08.png", "16.png"]
    assert facts["scores"]["held_out"]["result"]["psnr"] == pytest.approx(held_out_psnr(any_run), abs=0.01)
    assert held_out_psnr(any_run) > 27
    assert facts["capture"] == str(capture)
    assert all(seconds > 0 for seconds in facts["seconds"].values())
    page = (any_run / "report.html").read_text()
    assert "balls [b] &lt;i&gt;" in page
    assert "data:image/jpeg" in page
    assert sorted(path.name for path in capture.iterdir()) == ["images", "points.ply", "transforms.json"]


def test_reorg_improves_on_its_input(splat_run, reorg_run):
    assert held_out_psnr(reorg_run) > held_out_psnr(splat_run)
    assert report(reorg_run)["scores"]["held_out"]["input"]["psnr"] == pytest.approx(held_out_psnr(splat_run), abs=0.01)


def test_reorg_from_photos_alone_trains_first(tmp_path, capture):
    copy = tmp_path / "copy.spz"
    arguments = ["--max-num-iterations", 900, "--budget", 800, "--rounds", 2, "--output", copy]
    facts = report(train(tmp_path, "reorg", "--data", capture, *arguments, "--pipeline.model.sh-degree", 1))
    assert {"train", "round 1", "round 2"} <= facts["seconds"].keys()
    assert facts["gaussians"] == facts["input_gaussians"] == len(read_splat(copy)) == 800
    assert read_splat(copy).sh_degree == 1


def test_reorg_shrinks_to_a_share(tmp_path, splat_run):
    folder = train(tmp_path, "reorg", "--splat", splat_run, "--budget", "50%", "--max-num-iterations", 300)
    assert report(folder)["gaussians"] == 600
    assert held_out_psnr(folder) > 25


def test_reorg_keeps_its_input_rather_than_write_something_worse(tmp_path, splat_run):
    folder = train(tmp_path, "reorg", "--splat", splat_run, "--max-num-iterations", 5)
    assert held_out_psnr(folder) == pytest.approx(held_out_psnr(splat_run), abs=1e-3)
    assert "the input is kept" in " ".join(report(folder)["notices"])


def test_reorg_takes_over_its_run_s_split_or_marks_its_scores(tmp_path, capture):
    short = ["--max-num-iterations", 100, "--budget", 900]
    first = train(tmp_path, "splat", "--data", capture, "--holdout", 0, *short)
    assert report(train(tmp_path / "a", "reorg", "--splat", first, *short))["held_out_photos"] == []
    assert report(train(tmp_path / "b", "reorg", "--splat", first, "--holdout", 8, *short))["foreign_split"]


def test_a_smaller_result_that_is_much_worse_gets_a_notice(tmp_path, splat_run):
    folder = train(tmp_path, "reorg", "--splat", splat_run, "--budget", "90%", "--max-num-iterations", 5)
    assert "worse than the input" in " ".join(report(folder)["notices"])


def test_a_config_is_trained_again_in_a_new_folder(tmp_path, capture):
    first = train(tmp_path, "splat", "--data", capture, "--max-num-iterations", 5, "--budget", 500)
    assert run("ns-train", "splat", "--load-config", first / "config.yml") == 0
    assert len(list(first.parent.glob("*/splat.ply"))) == 2


def test_a_folder_that_is_used_again_keeps_no_later_checkpoint(tmp_path, capture):
    for steps in (9, 5):
        arguments = ["--max-num-iterations", steps, "--budget", 500, "--save-only-latest-checkpoint", False]
        folder = train(tmp_path, "splat", "--data", capture, *arguments)
    assert [path.name for path in folder.glob("*/*.ckpt")] == ["step-000000004.ckpt"]


def test_ctrl_c_while_loading_exits_non_zero(tmp_path, capture):
    with mock.patch("ns_splat.job.views.load_photos", side_effect=KeyboardInterrupt):
        train(tmp_path, "splat", "--data", capture, code=130)


def test_an_export_of_splatfacto_is_recognised_and_keeps_its_mode(tmp_path, splat_run, capture):
    capture_from_host = host_frames(read_capture(capture))[0]
    exported = replace(read_splat(splat_run / "splat.ply").transformed(capture_from_host.inverse()), antialiased=True)
    write_splat(exported, tmp_path / "exported.ply")
    arguments = ["--splat", tmp_path / "exported.ply", "--data", capture, "--rounds", 0, "--max-num-iterations", 60]
    folder = train(tmp_path, "reorg", *arguments, "--holdout", 8)
    assert held_out_psnr(folder) > 27
    assert read_splat(folder / "splat.ply").antialiased
    assert report(folder)["foreign_split"]


def test_survey_coordinates_come_back_without_loss(tmp_path, splat_run):
    photos, points = scenes.moved(*scenes.generated(), Similarity(translation=np.array([4.5e5, 5.4e6, 300.0])))
    capture = scenes.write_capture(tmp_path / "survey", photos, points)
    folder = train(tmp_path, "splat", "--data", capture, "--max-num-iterations", 250, "--budget", 1200)
    assert np.allclose(report(folder)["origin"], [4.5e5, 5.4e6, 300], atol=2, rtol=0)
    assert held_out_psnr(folder, photos[::8]) > held_out_psnr(splat_run) - 1


@pytest.mark.parametrize("method", ["splat", "reorg"])
def test_a_resumed_run_ends_as_an_unbroken_one_does(tmp_path, capture, method):
    saving = ["--steps-per-save", 70, "--save-only-latest-checkpoint", False, "--machine.device-type", "cpu"]
    whole = train(tmp_path / "a", method, "--data", capture, "--max-num-iterations", 100, "--budget", 900, *saving)
    (whole / "nerfstudio_models" / "notes.txt").write_text("a stray file")
    resumed = train(tmp_path / "b", method, "--load-dir", whole / "nerfstudio_models", "--load-step", 70, *saving)
    assert (resumed / "splat.ply").read_bytes() == (whole / "splat.ply").read_bytes()


def test_the_steps_of_a_resumed_run_are_a_total(tmp_path, splat_run, capture):
    folder = train(tmp_path, "splat", "--data", capture, "--load-dir", splat_run, "--max-num-iterations", 350)
    assert [path.name for path in (folder / "nerfstudio_models").iterdir()] == ["step-000000349.ckpt"]
    assert held_out_psnr(folder) > held_out_psnr(splat_run) - 0.1


def test_ctrl_c_saves_a_checkpoint_and_exits_non_zero(tmp_path, capture):
    folder, placed = flags(tmp_path)
    arguments = ["--data", capture, "--budget", 900, "--viewer.websocket-port", free_port()]
    with start("ns-train", "splat", *placed, *arguments, "--max-num-iterations", 10**6) as process:
        for line in process.stdout:
            if line.startswith("50 ("):
                process.send_signal(signal.SIGINT)
                break
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert "--load-dir" in output
    assert "Traceback" not in output
    assert not (folder / "splat.ply").exists()
    (checkpoint,) = (folder / "nerfstudio_models").iterdir()
    total = int(checkpoint.stem.removeprefix("step-")) + 200
    assert held_out_psnr(train(tmp_path / "b", "splat", "--load-dir", folder, "--max-num-iterations", total)) > 25
