"""Tuning merged Gaussians on fresh views of the input."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.shrinking import pictures, psnrs, random_views
from ns_reorg import fresh_views
from ns_reorg.fresh_views import FreshViews
from ns_reorg.without_photos import Goal, ShrinkingCourse
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene.blocks import joined
from ns_splat.scene.rendering import shown_weights
from ns_splat.scene.similarity import Similarity
from ns_splat.shrinking import FileSize, views
from ns_splat.shrinking.file_size import Detail
from tests.scenes import generated
from tests.showing.exhibits import ball


@pytest.fixture(autouse=True)
def small_views(monkeypatch):
    monkeypatch.setattr(views, "_FOCAL", 100.0)
    monkeypatch.setattr(views, "_SIDE", 96)


def hazy_ball():
    """Striped and half transparent, so that its colours over black do not settle those over white."""
    given = ball(3000)
    given.sh[:, :, 0] *= np.sin(9 * given.means)
    return replace(given, logit_opacities=np.full(len(given), -1.5, np.float32))


def course_of(given, count, steps, size=None, start=None):
    goal = Goal(FreshViews(given.to("cpu"), 0), generated()[0][:2], size)
    return ShrinkingCourse(given.to("cpu") if start is None else start, goal, steps, count)


def scores(small, given):
    cameras = [camera.resized(96, 96) for camera in random_views(given, 6)]
    return np.array(psnrs(pictures(small.numpy(), cameras), pictures(given, cameras)))


def test_tuning_piece_by_piece_improves_the_whole_over_black_and_over_white(monkeypatch):
    monkeypatch.setattr(fresh_views, "TUNED_PIECE", 1500)
    given = hazy_ball()
    course = course_of(given, 300, 300)
    untuned = scores(course.gaussians, given)
    assert len(course.targets.views.views) == 2
    assert (scores(course.run(), given) > untuned + 1.5).all()
    assert len(course.gaussians) == 300


def test_views_enter_a_closed_room():
    room = ball(3000).transformed(Similarity(scale=10.0))
    furniture = ball(3000, seed=1)
    both = joined([room, furniture])
    shown = shown_weights(both.to("cpu"), views.RandomViews(both).cameras(40))
    assert (shown[len(room) :] > 0).float().mean() > 0.9


def test_tuning_that_does_harm_is_undone():
    given = hazy_ball()
    course = course_of(given, len(given), 10)
    assert torch.equal(course.run().means, torch.from_numpy(given.means))


@pytest.mark.parametrize("name", ["a.sog", "a.spz"])
def test_the_last_steps_tune_the_gaussians_that_the_file_holds(tmp_path, name):
    size = FileSize(10**6, Path(name), detail=Detail(coarseness=4 * (name == "a.sog")))
    course = course_of(hazy_ball(), 300, 60, size)
    while course.step < 53:
        course.advance()
    rounded = course.gaussians.map(torch.clone)
    write_splat(size.trimmed(course.run()), tmp_path / name)
    found = read_splat(tmp_path / name)
    assert np.allclose(np.sort(found.means, 0), np.sort(rounded.means.numpy(), 0), atol=1e-5)
    assert not torch.equal(course.gaussians.log_scales, rounded.log_scales)


@pytest.mark.parametrize("step", [7, 36])
def test_a_resumed_course_ends_the_same(monkeypatch, step):
    monkeypatch.setattr(fresh_views, "TUNED_PIECE", 1500)
    size = FileSize(10**6, Path("a.sog"), detail=Detail(coarseness=1))
    first = course_of(hazy_ball(), 300, 40, size)
    while first.step < step:
        first.advance()
    stored = io.BytesIO()
    torch.save(first.state_dict(), stored)
    second = course_of(hazy_ball(), 300, 1, size, first.gaussians.map(torch.clone))
    second.load_state_dict(torch.load(io.BytesIO(stored.getvalue())))
    for ours, theirs in zip(*(each.run().parameters().values() for each in (first, second)), strict=True):
        assert torch.equal(ours, theirs)
