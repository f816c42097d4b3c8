import json
import os
import shutil
import signal
from unittest import mock

import numpy as np
import pycolmap
import pytest

from ns_ground import grounding
from ns_ground.collection import read_collections
from ns_ground.export import export
from ns_ground.optimisation.search import Search
from ns_ground.options import FeatureOptions
from ns_ground.outcome import OWN
from ns_ground.report import TRIMMED
from ns_ground.views import rendered_views
from ns_splat.align.closed_form import fit_similarity
from ns_splat.align.score import score_run
from ns_splat.errors import InputError
from ns_splat.files.captures import read_capture
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.report.plan import tint
from ns_splat.scene.similarity import Similarity
from tests.ground.rooms import Room, any_frame, is_accurate, with_passer_by
from tests.host.browsing import browser, share_of, viewing  # noqa: F401
from tests.host.conftest import no_downloads, report, run, train  # noqa: F401
from tests.sfm.test_posing import write_photos
from tests.sfm.test_video import write_video

TRUTH = {"east [b] <i>": any_frame(1), "west": any_frame(2)}


@pytest.fixture(scope="module", autouse=True)
def same_model(dino):
    """Loaded once, and while it can be downloaded."""
    with mock.patch("ns_ground.method.Dino", lambda *_: dino):
        yield dino.model


def few_views():
    return mock.patch(
        "ns_ground.inputs.rendered_views", lambda splat: rendered_views(splat, FeatureOptions(views=(2, 2)))
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, east = tmp_path_factory.mktemp("site"), Room().walk(20)
    write_splat(Room().splat(), folder / "room.ply")
    Room().write(folder / "east [b] <i>", [east[0], with_passer_by(east[1]), *east[2:]], TRUTH["east [b] <i>"])
    Room().write(folder / "west", Room().walk(190), TRUTH["west"])
    Room(7).write(folder / "elsewhere", Room(7).walk(20), any_frame(3))
    matrices = {name: true.matrix.tolist() for name, true in TRUTH.items()}
    (folder / "truth.json").write_text(json.dumps({"world_from_source": matrices}))
    return folder


@pytest.fixture(scope="module")
def placed(site, tmp_path_factory):
    flags = ["--reference", site / "room.ply", "--max-num-iterations", 3]
    collections = [site / name for name in ("east [b] <i>", "elsewhere", "west")]
    with few_views():
        return train(tmp_path_factory.mktemp("ground"), "ground", *flags, "--collections", *collections, code=1)


def test_two_collections_are_placed_in_a_bare_splat_and_a_third_is_refused(site, placed):
    east, elsewhere, west = report(placed)["transforms"]
    assert east["source"] == str(site / "east [b] <i>") and east["accepted"] and west["accepted"]
    assert [photo["trimmed"] for photo in east["compared_photos"]] == [False, True, False, False]
    assert not elsewhere["accepted"] and elsewhere["world_from_source"] is None and "do not show" in elsewhere["reason"]
    assert is_accurate(Similarity.from_matrix(west["world_from_source"]), TRUTH["west"])
    scores = score_run(placed, site / "truth.json")
    assert (scores["outlying"], scores["refused"]) == (0, 1 / 3) and scores["inputs"][0]["rre"] < 1.5
    assert np.array_equal(read_splat(placed / "splat.ply").means, Room().splat().means)
    assert pycolmap.Reconstruction(placed / "joined/sparse/0").num_reg_images() == 8
    page = (placed / "report.html").read_text()
    assert "&lt;i&gt;" in page and "<i>" not in page and "This is the best place that was found" in page


def test_a_moved_run_resumes_without_the_original(placed, tmp_path):
    moved = shutil.copytree(placed, tmp_path / "moved", symlinks=True)
    again = train(tmp_path, "ground", "--load-dir", moved, code=1)
    assert report(again)["frame"]["capture"] == str(again / "views")
    np.testing.assert_allclose(
        *(report(each)["transforms"][0]["world_from_source"] for each in (placed, again)), atol=1e-3
    )


def test_the_other_commands_take_the_run(placed, tmp_path):
    config = ["--load-config", placed / "config.yml"]
    assert run("ns-eval", *config, "--output-path", tmp_path / "eval.json") == 0
    figures = json.loads((tmp_path / "eval.json").read_text())["results"]
    assert 0 < figures["feature_error_after"] < 1 and 0 < figures["feature_error_before"] < 1 and figures["psnr"] > 10
    assert (figures["collections"], figures["collections_placed"]) == (3, 2)
    assert run("ns-render", "dataset", *config, "--output-path", tmp_path, "--rendered-output-names", "rgb") == 0
    assert len(list((tmp_path / "test/rgb").rglob("*.jpg"))) == 8
    trained = train(tmp_path, "splat", "--data", placed / "joined", "--max-num-iterations", 20, "--budget", 1500)
    assert report(trained)["held_out_photos"] == ["east_[b]_<i>/0 é.png"]


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """Its largest collection is its reference. It was interrupted in its first round."""
    tmp_path = tmp_path_factory.mktemp("resumed")
    largest = Room().write(tmp_path / "largest", Room().walk(35, 5, stride=0.4), any_frame(5))
    other = Room().write(tmp_path / "other", Room().walk(20), any_frame(6))
    advance = Search.advance
    flags = ["--budget", 3000, "--max-num-iterations", 320, "--search", "gdls"]

    def interrupted(search, time):
        os.kill(os.getpid(), signal.SIGINT)
        return advance(search, time)

    with mock.patch.object(Search, "advance", interrupted):
        first = train(tmp_path / "first", "ground", "--collections", other, largest, *flags, code=130)
    return train(tmp_path / "second", "ground", "--load-dir", first, "--max-num-iterations", 303)


def places(folder):
    return [Similarity.from_matrix(entry["world_from_source"]) for entry in report(folder)["transforms"]]


def test_the_largest_collection_is_trained_and_the_run_resumes(resumed):
    moved, fixed = places(resumed)
    assert np.array_equal(fixed.matrix, np.eye(4)) and is_accurate(any_frame(5) @ moved, any_frame(6))
    assert report(resumed)["steps"] == 303 and report(resumed)["transforms"][0]["tied_to"] == ["largest"]


def test_two_processes_conclude_a_run_that_has_no_step_left(resumed, tmp_path):
    again = train(tmp_path, "ground", "--load-dir", resumed, "--machine.num-devices", 2, "--machine.device-type", "cpu")
    assert report(again)["steps"] == 303
    np.testing.assert_allclose(places(again)[0].matrix, places(resumed)[0].matrix, atol=0.01)


def test_plain_photos_are_the_reference_and_a_video_is_placed_in_it(tmp_path):
    walks = Room().walk(35, 7, stride=0.4), Room().walk(30, 5, stride=0.5)
    photos = write_photos(tmp_path / "photos", walks[0])
    video = write_video(tmp_path / "clip.mp4", [photo.rgb for photo in walks[1]])
    flags = ["--budget", 3000, "--max-num-iterations", 320, "--search", "gdls"]
    folder = train(tmp_path, "ground", "--reference", photos, "--collections", photos, video, *flags)
    assert report(folder)["transforms"][0]["start"] == OWN and (folder / "capture/sparse/0").is_dir()
    found = np.array([shot.camera.centre for shot in read_capture(folder / "joined").shots])
    true = np.array([photo.camera.centre for photo in walks[1] + walks[0]])
    np.testing.assert_allclose(fit_similarity(found[5:], true[5:]).apply(found), true, atol=0.15)


def test_a_reference_from_data_outlives_a_failure_and_load_config(site, tmp_path):
    flags = ["--data", site / "west", "--collections", site / "elsewhere", "--budget", 300, "--max-num-iterations", 4]
    with mock.patch("ns_ground.method.chosen_views", side_effect=InputError("no views")):
        first = train(tmp_path, "ground", *flags, code=1)
        assert [path.name for path in (first / "nerfstudio_models").iterdir()] == ["step-000000001.ckpt"]
        assert run("ns-train", "ground", "--load-config", first / "config.yml") == 1
    (second,) = set(first.parent.iterdir()) - {first}
    assert report(second)["capture"] == str(site / "west") and report(second)["error"] == "no views"


def test_a_run_that_places_nothing_leaves_only_its_reports(site, placed, tmp_path):
    (tmp_path / "start.json").write_text(
        json.dumps({"point_pairs": {"1": dict.fromkeys(("source", "world"), np.eye(3).tolist())}})
    )
    flags = ["--start", tmp_path / "start.json", "--search", "none", "--max-num-iterations", 1]
    with few_views():
        folder = train(tmp_path, "ground", "--reference", placed, "--collections", site / "elsewhere", *flags, code=1)
    (entry,) = report(folder)["transforms"]
    assert not entry["accepted"] and entry["start"] == "given" and "elsewhere" in report(folder)["error"]
    assert not (folder / "splat.ply").exists() and not (folder / "joined").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--collections"),
        (["--collections", "west", "--search=none"], "give --start"),
        (["--collections", "west", "--reference", "room.ply", "--data", "west"], "give one of them"),
        (["--collections", "west", "--reference", "room.ply", "--budget=500"], "a splat already"),
        (["--collections", "west", "--reference", "room.ply", "--strategy=mcmc"], "--strategy would have no effect"),
        (["--collections", "west", "--start", "truth.json"], "is no input's"),
    ],
)
def test_flags_that_cannot_work_are_refused(site, tmp_path, flags, cause):
    flags = [flag if flag.startswith("--") else site / flag for flag in flags]
    assert cause in report(train(tmp_path, "ground", *flags, code=1))["error"]


def test_a_result_that_is_given_as_input_is_not_replaced(placed):
    before = sorted((placed / "joined").rglob("*"))
    train(placed.parents[2], "ground", "--collections", placed / "joined", code=1)
    assert sorted((placed / "joined").rglob("*")) == before and "error" not in report(placed)


def test_the_panel_shows_the_cameras_the_features_and_a_photo(browser, placed, tmp_path):  # noqa: F811
    def cameras(picture):
        return [share_of(picture, colour, 0.3) > 1e-4 for colour in (tint(0), tint(1), TRIMMED)]

    def saturation(picture):
        return np.ptp(picture, axis=2).mean()

    with viewing(browser, placed, tmp_path) as (user, _):
        user.sees(lambda picture: 0.1 < saturation(picture) < 0.25 and share_of(picture, (200, 40, 160)) < 0.05)
        user.reads("east_[b]_<i>")
        user.ticks("From above")
        user.receives(lambda picture: picture.mean() < 0.3 and all(cameras(picture)))
        user.ticks("Cameras")
        user.receives(lambda picture: picture.mean() > 0.3)  # It is dimmed only for them.
        user.ticks("Features in colour")
        user.sees(lambda picture: saturation(picture) > 0.25)
        user.chooses("Photo", "east_[b]_<i>/1 é.png")
        user.page.locator("input[value='0.5']:visible").first.fill("1")
        user.sees(lambda picture: share_of(picture, (200, 40, 160), 0.08) > 0.3)


def test_the_steps_can_be_called_one_by_one(reference, site, tmp_path):
    outcomes = grounding.ground(
        reference, read_collections([site / "west"], tmp_path / "posed", reference.dino), rounds=1
    )
    export(tmp_path, [(each.collection, each.world_from_source) for each in outcomes])
    assert pycolmap.Reconstruction(tmp_path / "joined/sparse/0").num_reg_images() == 4
