"""Runs that are stopped, that fail, or that are given a folder which holds another."""

import os
import resource
import shutil
import signal
from contextlib import contextmanager
from unittest import mock

import pytest
import torch

from ns_reorg.without_photos import PiecewiseFit
from ns_splat.errors import InputError
from ns_splat.files.runs import load_splat
from ns_splat.job.checkpoints import find_checkpoint, read_checkpoint
from ns_splat.training.fit import Fit
from tests import scenes
from tests.host.conftest import report, train


@pytest.fixture
def short(capture):
    return ["--data", capture, "--max-num-iterations", 60, "--budget", 400, "--machine.device-type", "cpu"]


@contextmanager
def after_step(number, action, kind=Fit):
    step = kind.step

    def stepped(fit, index, *times):
        comparison = step(fit, index, *times)
        if index == number:
            action(fit)
        return comparison

    with mock.patch.object(kind, "step", stepped):
        yield


def last_checkpoint(folder):
    return read_checkpoint(find_checkpoint(folder, None))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_that_ends_before_its_first_checkpoint_starts_again_with_its_flags(tmp_path, short, capsys):
    flags = [*short, "--holdout", 3, "--pipeline.model.sh-degree", 1]
    with mock.patch("ns_splat.job.views.load_photos", side_effect=lambda *_: os.kill(os.getpid(), signal.SIGTERM)):
        first = train(tmp_path, "splat", *flags, code=143)
    assert f"--load-dir {first}" in capsys.readouterr().out
    resumed, whole = train(tmp_path / "b", "splat", "--load-dir", first), train(tmp_path / "c", "splat", *flags)
    assert (resumed / "splat.ply").read_bytes() == (whole / "splat.ply").read_bytes()
    assert not (resumed / "request.json").exists()
    assert "ns-train splat" in report(train(tmp_path, "reorg", "--load-dir", first, code=1))["error"]


@pytest.mark.parametrize(("interval", "saved"), [(0, 26), (1000, 0)])
def test_the_clock_asks_for_checkpoints_and_a_second_ctrl_c_does_not_wait(tmp_path, short, interval, saved):
    def press_twice(_):
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)

    with (
        mock.patch.multiple("ns_splat.job.checkpoints", _INTERVAL=interval, _SHARE=1e9),
        mock.patch("ns_splat.job.stopping._ECHO", 0),
        after_step(26, press_twice),
    ):
        assert last_checkpoint(train(tmp_path, "splat", *short, code=130))["course"]["step"] == saved


def test_a_finished_stage_is_kept(tmp_path, short):
    with mock.patch(
        "ns_splat.training.course.set_aside", side_effect=lambda *_: torch.empty(1 << 60, dtype=torch.uint8)
    ):
        course = last_checkpoint(train(tmp_path, "reorg", *short, code=1))["course"]
    assert course["step"] == course["ends"][0] > 0


def test_a_full_disk_ends_the_run_and_leaves_its_last_checkpoint(tmp_path, short, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with after_step(25, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))):
            first = train(tmp_path, "splat", *short, "--steps-per-save", 20, code=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    output = capsys.readouterr()
    assert "File too large" in output.err and "step-000000040.ckpt" in output.err
    assert "Stopped after 21 of 60 steps" in output.out and not list(first.rglob(".partial*"))
    assert report(train(tmp_path, "splat", "--load-dir", first))["steps"] == 60


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda fit: fit.gaussians.means[::2].fill_(float("nan")), "no longer finite"),
        (lambda fit: fit.gaussians.sh.add_(50), "error rose"),
    ],
)
def test_a_run_that_diverges_stops_with_its_last_good_state(tmp_path, short, spoil, cause):
    with after_step(77, spoil):
        first = train(tmp_path, "splat", *short, "--max-num-iterations", 110, "--steps-per-save", 10, code=1)
    assert "diverged" in report(first)["error"] and cause in report(first)["error"]
    assert last_checkpoint(first)["course"]["step"] == 71 and not (first / "splat.ply").exists()
    assert report(train(tmp_path, "splat", "--load-dir", first))["scores"]["held_out"]["result"]["psnr"] > 20


def test_an_earlier_run_in_the_folder_is_left_alone_or_moved_whole(tmp_path, short, capture):
    folder = train(tmp_path, "splat", *short)
    before = contents(folder)
    train(tmp_path, "splat", *short, "--budget", "many", code=1)
    assert contents(folder) == before

    with after_step(3, mock.Mock(side_effect=InputError("refused late"))):
        train(tmp_path, "splat", *short, "--budget", 500, code=1)
    assert report(folder)["error"] == "refused late" and not (folder / "splat.ply").exists()
    assert last_checkpoint(folder)["options"]["budget"] == "500"
    kept = folder / "replaced" / "1"
    assert (kept / "splat.ply").read_bytes() == before[folder / "splat.ply"]
    assert load_splat(kept).capture == capture and last_checkpoint(kept)["course"]["step"] == 60


def test_generated_views_go_on_with_a_run_and_are_never_taken_for_photos(tmp_path, splat_run):
    cameras = [photo.camera for photo in scenes.generated()[0]]
    flags = ["--splat", splat_run / "splat.ply", "--budget", "50%", "--max-num-iterations", 20]
    with (
        mock.patch("ns_splat.scene.stand_ins.select_views", lambda *_: cameras),
        after_step(5, lambda _: signal.raise_signal(signal.SIGINT), PiecewiseFit),
    ):
        first = train(tmp_path / "a", "reorg", *flags, code=130)
    second = train(tmp_path / "b", "reorg", "--load-dir", first.rename(tmp_path / "moved"))
    shutil.rmtree(tmp_path / "moved")
    assert (second / "views/transforms.json").exists()
    assert (report(second)["splat_capture"], report(second)["splat_capture_generated"]) == ("views", True)
    assert load_splat(second).capture is None
