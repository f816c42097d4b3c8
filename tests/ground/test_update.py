import json
import os
import signal
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

import ns_ground
from ns_ground.collection import read_collections
from ns_ground.method import GroundJob
from ns_ground.options import UPDATE, GroundOptions
from ns_ground.schedule import Schedule
from ns_ground.update.agreement import Agreement, agreement
from ns_ground.update.course import UpdateCourse, UpdateFit
from ns_ground.update.relighting import exposures, light_change, relit
from ns_ground.update.stage import Update
from ns_splat.errors import InputError
from ns_splat.files.captures import read_capture
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.job.views import Views
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from ns_splat.training import scoring
from ns_splat.training.recipe import JOIN
from ns_splat.training.targets import Targets
from tests import scenes
from tests.ground.rooms import Room, any_frame
from tests.ground.test_commands import few_views, same_model  # noqa: F401
from tests.host.conftest import no_downloads, report, run, train  # noqa: F401

STEPS = 160


def by_day(photo):
    camera = photo.camera
    forward = camera.camera_from_world.rotation[2]
    return Room().photo(photo.name, tuple(camera.centre), float(np.degrees(np.arctan2(forward[1], forward[0]))))


def with_a_hole():
    """The room without a square of the wall that the new photos face."""
    splat = Room().splat()
    x, y, z = splat.means.T
    return splat[~((x > 2.4) & (abs(y - 0.8) < 0.4) & (abs(z + 0.2) < 0.4))]


def test_photos_at_dusk_get_the_light_of_the_reference_even_where_it_has_a_hole(device):
    def error(photo, true):
        return np.abs(photo.rgb.astype(float) - true.rgb).mean()

    splat = with_a_hole().to(device)
    shade = np.linspace(0.5, 1, 208)[:, None]
    days = [replace(p, rgb=as_bytes(render(Room().splat().to(device), p.camera).image)) for p in Room().walk(20)]
    dusks = [replace(photo, rgb=(photo.rgb * shade).astype(np.uint8)) for photo in Room().walk(20)]
    assert light_change([agreement(splat, photo, UPDATE) for photo in days], UPDATE) == 0
    compared = [agreement(splat, photo, UPDATE) for photo in dusks]
    change = light_change(compared, UPDATE)
    for photo, day, *found in zip(dusks, days, compared, exposures(compared, UPDATE), strict=True):
        lit = relit(photo, *found, change, UPDATE)
        assert error(lit, day) < error(photo, day) / 3 and lit.shown.mean() > 0.3


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("update")
    write_splat(with_a_hole(), folder / "room.ply")
    Room().write(folder / "dusk", Room().walk(20, 5), any_frame(1))
    return folder


@pytest.fixture(scope="module")
def updated(site):
    """A bare splat is updated from Python. The run is interrupted, and `ns-train` finishes it in another folder."""
    advance = UpdateCourse.advance

    def interrupted(course):
        if course.step == STEPS // 2:
            os.kill(os.getpid(), signal.SIGINT)
        return advance(course)

    options = {"update": True, "holdout": 5, "search": "gdls", "max_num_iterations": STEPS, "output_dir": site}
    with (
        few_views(),
        mock.patch("ns_ground.update.stage.UPDATE", replace(UPDATE, stand_ins=8)),
        mock.patch.object(UpdateCourse, "advance", interrupted),
        pytest.raises(KeyboardInterrupt),
    ):
        ns_ground.run(reference=site / "room.ply", collections=[site / "dusk"], timestamp="first", **options)
    return train(site / "second", "ground", "--load-dir", site / "dusk/ground/first")


def test_the_hole_is_filled_in_the_light_of_the_reference_and_the_rest_stays(updated):
    before = with_a_hole().to("cpu")
    after = read_splat(updated / "splat.ply").to("cpu")
    facing = by_day(Room().walk(20, 5)[0])
    hole, left = (int((render(splat, facing.camera).alpha < 0.5).sum()) for splat in (before, after))
    assert left < 0.01 * hole
    assert scoring.psnr(after, [facing]) > scoring.psnr(before, [facing]) + 1
    behind = Room().views()[4].camera
    assert np.array_equal(render(after, behind).image, render(before, behind).image)
    figures = report(updated)["update"]
    assert report(updated)["steps"] == STEPS and 0.5 < figures["unchanged_gaussians"] / len(before) < 1
    assert "One of the new views" in (updated / "report.html").read_text() and (updated / "joined/sparse/0").is_dir()


def begun(folder, photos, plan):
    """An update of the room with a hole, from photos that are in place."""
    views = Views(Room().write(folder / "old", Room().views(), Similarity()), 0, 10_000)
    (collection,) = read_collections([Room().write(folder / "new", photos, Similarity())], folder)
    placed = [(collection, Similarity())]
    return Update.begin(with_a_hole().to("cpu"), views, frozenset(), placed, folder / "update", plan, GroundOptions())


def test_one_photo_fine_tunes_as_one_view_among_the_old_ones(tmp_path):
    reference = with_a_hole().to("cpu")
    update = begun(tmp_path, Room().walk(20, 5)[:1], Schedule(20, 2000))
    course = Update.restored(update.state_dict(), reference, update.views, 0).course
    names = [course.targets.photos[course.targets.index_at(step)].name for step in range(course.steps)]
    assert set(Counter(names).values()) == {UPDATE.fine_tuning_epochs} and len(set(names)) > 1
    course.run()
    old = Room().views()
    assert len(course.whole()) == len(reference)
    assert scoring.psnr(course.whole(), old) > scoring.psnr(reference, old) - 0.3


@pytest.mark.parametrize(("count", "added"), [(5, 0), (3, 500)])
def test_new_parts_are_seeded_within_a_given_budget(tmp_path, count, added):
    budget = len(with_a_hole()) + added
    course = begun(tmp_path, Room().walk(20, 5)[:count], Schedule(20, 10, budget)).course
    assert len(course.whole()) > len(with_a_hole())
    course.run()
    assert len(course.whole()) == budget


def test_a_frozen_sky_is_hidden_with_the_trained_one():
    room = Room().splat().to("cpu")
    frozen = room[:10].map(torch.clone)
    frozen.means[:4] += 1e4
    fit = UpdateFit(room, Targets(Room().walk(20), torch.device("cpu"), 0), JOIN, len(room), frozen)
    with fit._without_sky():
        assert len(fit._scene()) == len(room) + 6 and len(fit._instances(counted=False)) == 1
    assert len(fit._scene()) == len(room) + 10 and len(fit._instances(counted=False)) == 2


def test_ns_eval_scores_an_update(updated, tmp_path):
    assert run("ns-eval", "--load-config", updated / "config.yml", "--output-path", tmp_path / "eval.json") == 0
    figures = json.loads((tmp_path / "eval.json").read_text())["results"]
    assert figures["psnr"] == pytest.approx(report(updated)["scores"]["held_out"]["result"]["psnr"], abs=0.01)
    assert figures["new_views_psnr"] > figures["new_views_input_psnr"] and figures["collections_placed"] == 1


def test_the_flag_needs_no_value(site, tmp_path):
    flags = ["--collections", site / "dusk", "--update", "--keep-cameras"]
    assert "--update has nothing to add" in report(train(tmp_path, "ground", *flags, code=1))["error"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"update": True, "budget": "50%"}, "an update keeps"), ({"holdout": 4}, "--holdout would have no effect")],
)
def test_options_that_cannot_work_are_refused(site, tmp_path, options, cause):
    with few_views(), pytest.raises(InputError, match=cause):
        ns_ground.run(reference=site / "room.ply", collections=[site / "dusk"], output_dir=tmp_path, **options)


def write_run(folder, photos, **facts):
    """A finished run of the room with a hole. Its capture has these photos."""
    capture = Room().write(folder / "capture", photos, Similarity())
    write_splat(with_a_hole(), folder / "splat.ply")
    (folder / "report.json").write_text(json.dumps({"splat_capture": str(capture), **facts}))
    return folder


def test_photos_that_the_reference_has_are_not_new_and_its_held_out_one_stays_held_out(tmp_path):
    photos = Room().walk(20, 6)
    reference = write_run(tmp_path / "run", photos[:4], holdout=8, held_out_photos=[photos[0].name], left_out_photos=[])
    options = {"update": True, "search": "gdls", "max_num_iterations": 4, "output_dir": tmp_path}
    both = Room().write(tmp_path / "both", photos, any_frame(1))
    result = ns_ground.run(reference=reference, collections=[both], **options)
    training, held_out = read_capture(result.folder / "update").split(8)
    assert [shot.name for shot in held_out] == ["old-0 é.png"]
    assert [shot.name for shot in training if shot.name.startswith("new")] == ["new-both-4 é.png", "new-both-5 é.png"]
    same = Room().write(tmp_path / "same", photos[:3], any_frame(2))
    with pytest.raises(InputError, match="nothing to add"):
        ns_ground.run(reference=reference, collections=[same], **options)
    with pytest.raises(InputError, match="nothing to add"):
        ns_ground.run(reference=result.folder, collections=[both], **options)


def test_the_update_of_a_bare_file_knows_its_photos_and_passes_them_on(site, updated, tmp_path):
    options = {"update": True, "search": "gdls", "max_num_iterations": 4, "output_dir": tmp_path}
    photos = [*Room().walk(20, 5), replace(Room().walk(25)[1], name="5.png")]
    grown = Room().write(tmp_path / "grown", photos, any_frame(2))
    with few_views(), mock.patch("ns_ground.update.stage.UPDATE", replace(UPDATE, stand_ins=8)):
        # A lone new photo is not held out.
        result = ns_ground.run(reference=updated, collections=[grown], holdout=8, **options)
        shots = read_capture(result.folder / "update").shots
        assert [(shot.name, shot.held_out) for shot in shots if "new" in shot.name] == [("new-grown-5.png", False)]
        with pytest.raises(InputError, match="nothing to add"):
            ns_ground.run(reference=result.folder, collections=[grown], **options)


@pytest.mark.parametrize(("facts", "held_out"), [({"holdout": 8}, ["0 é.png"]), ({}, [])])
def test_a_run_that_names_no_photos_keeps_its_cameras_and_its_split(site, tmp_path, monkeypatch, facts, held_out):
    monkeypatch.setattr("ns_splat.sfm.refine", mock.Mock(side_effect=AssertionError))
    reference = write_run(tmp_path / "run", Room().walk(35), **facts)
    job = GroundJob(
        GroundOptions(reference=reference, collections=(site / "dusk",), update=True, holdout=2, output_dir=tmp_path)
    )
    job.device = torch.device("cpu")
    job.prepare()
    assert [shot.name for shot in job.views.held_out_shots] == held_out


def test_a_run_that_was_replaced_resumes_with_its_own_photo(site, tmp_path):
    place = {"output_dir": tmp_path, "experiment_name": "room", "timestamp": "same", "max_num_iterations": 1}
    results = []
    with few_views():
        for name in ("0 é.png", "4 é.png"):
            (tmp_path / "photo.png").write_bytes((site / "dusk/images" / name).read_bytes())
            results.append(ns_ground.run(reference=site / "room.ply", collections=[tmp_path / "photo.png"], **place))
    again = ns_ground.run(load_dir=results[0].folder / "replaced/1", output_dir=tmp_path / "again")
    first, second, resumed = (each.placements[0].world_from_source.translation for each in (*results, again))
    assert np.abs(resumed - first).max() < 1e-3 < np.abs(resumed - second).max()


def test_a_plain_passer_by_does_not_tint_a_photo_s_exposure():
    photo = scenes.generated()[0][0]
    rgb = np.full_like(photo.rgb, 100)
    rgb[:, : rgb.shape[1] // 4] = 250, 20, 250
    everywhere = np.ones(rgb.shape[:2], np.float32)
    compared = Agreement(replace(photo, rgb=rgb), np.full(rgb.shape, 0.8, np.float32), everywhere, everywhere)
    np.testing.assert_allclose(np.exp(exposures([compared], UPDATE)), 2, rtol=0.02)
