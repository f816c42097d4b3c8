"""`ns-train instgs`, and the host's commands on its runs."""

import json
import os
import signal
from unittest import mock

import numpy as np
import pytest

from ns_instgs import finding
from ns_splat.errors import InputError
from ns_splat.files.runs import load_scene
from ns_splat.files.splats import read_scene, read_splat, write_splat
from ns_splat.scene.instanced import InstancedScene
from tests import scenes
from tests.files.splat_builders import assert_same
from tests.host.conftest import free_port, report, run, train
from tests.instgs import toys

pytest.importorskip("nerfstudio")


def searching(function):
    """Stands in for the search, which has its own tests."""
    return mock.patch.object(finding, "find_repeats", lambda gaussians, *_: function(gaussians))


def ducks(gaussians):
    return [toys.known_repeat(gaussians)]


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """The flags of a splat and its capture."""
    folder = tmp_path_factory.mktemp("toys")
    write_splat(toys.trained()[0], folder / "plain.ply")
    return ["--splat", folder / "plain.ply", "--data", scenes.write_capture(folder / "capture", *toys.generated())]


@pytest.fixture(scope="module")
def instgs_run(tmp_path_factory, given):
    folder, masks = tmp_path_factory.mktemp("instgs"), toys.write_masks(tmp_path_factory.mktemp("masks"))
    flags = ["--masks", masks, "--max-num-iterations", 400, "--output", folder / "copy.instgs"]
    return train(folder, "instgs", *given, *flags)


def test_the_ducks_are_found_and_stored_once(instgs_run):
    facts, scene = report(instgs_run), load_scene(instgs_run)
    (template,) = facts["templates"]
    centres = np.array([instance["centre"] for instance in template["instances"]])
    gaps = np.linalg.norm(centres[:, None] - [pose.translation for pose in toys.POSES[:4]], axis=2)
    assert len(centres) == 4 and gaps.min(axis=0).max() < 0.15
    assert facts["bytes_before"] > 4 * facts["bytes_after"] == 4 * scene.templates[0].nbytes
    scores = facts["scores"]["held_out"]
    assert scores["result"]["psnr"] > scores["input"]["psnr"] - 0.1
    assert facts["gaussians"] == len(scene) == len(read_splat(instgs_run / "instanced.glb"))
    assert_same(read_splat(instgs_run / "splat.ply"), scene.expanded(), [1e-6] * 6)
    assert read_scene(instgs_run.parents[2] / "copy.instgs").nbytes == scene.nbytes


def test_ns_eval_and_ns_export(instgs_run, tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")  # LPIPS's download ends at a closed port.
    config, facts = ["--load-config", instgs_run / "config.yml"], report(instgs_run)
    assert run("ns-eval", *config, "--output-path", tmp_path / "eval.json") == 0
    found = json.loads((tmp_path / "eval.json").read_text())["results"]
    assert found["psnr"] == pytest.approx(facts["scores"]["held_out"]["result"]["psnr"], abs=1e-3)
    assert [found["instances"], found["bytes_before"], found["bytes_after"]] == [
        4,
        facts["bytes_before"],
        facts["bytes_after"],
    ]
    assert run("ns-export", "gaussian-splat", *config, "--output-dir", tmp_path) == 0
    exported = read_splat(tmp_path / "splat.ply").to("cpu")
    assert scenes.psnr(exported, toys.trained()[2]) == pytest.approx(found["psnr"], abs=0.01)


def test_ns_render_never_expands_the_scene(instgs_run, tmp_path):
    expand = InstancedScene.expanded

    def only_plain(scene, *arguments):
        assert not scene.templates
        return expand(scene, *arguments)

    with mock.patch.object(InstancedScene, "expanded", only_plain):
        assert (
            run(
                "ns-render",
                "dataset",
                "--load-config",
                instgs_run / "config.yml",
                "--output-path",
                tmp_path,
                "--rendered-output-names",
                "rgb",
            )
            == 0
        )
    assert len(list(tmp_path.rglob("*.jpg"))) == 4


def test_the_viewers_panel_edits_and_saves(instgs_run, tmp_path):
    import threading

    from nerfstudio.configs.base_config import LoggingConfig, ViewerConfig
    from nerfstudio.utils import writer
    from nerfstudio.utils.eval_utils import eval_setup
    from nerfstudio.viewer.viewer import Viewer

    pipeline = eval_setup(instgs_run / "config.yml")[1]
    writer.setup_local_writer(LoggingConfig(), max_iter=0)
    settings = ViewerConfig(websocket_host="127.0.0.1", websocket_port=free_port())
    viewer = Viewer(settings, tmp_path / "log.txt", tmp_path, pipeline, train_lock=threading.Lock())
    writer.EVENT_WRITERS.clear()
    controls = {handle._impl.label: handle for handle in viewer.viser_server.gui._gui_input_handle_from_id.values()}

    def press(*labels):
        for label in labels:
            controls[label]._impl.update_cb[0](None)
        return controls["Last action"].value

    try:
        original = pipeline.model.scene.templates[0]
        controls["Shift"].value, controls["Instance"].value = (0.0, 0.0, 2.0), 4
        assert press("Add a moved copy", "Remove the instance", "Undo", "Save", "Save") == "Saved edited-2.instgs"
        centres = np.array(
            [each.translation for each in read_scene(tmp_path / "edited-1.instgs").templates[0].placements]
        )
        assert np.allclose(centres[4, :2], centres[3, :2]) and centres[4, 2] > centres[3, 2] + 0.4
        assert (
            len(pipeline.model.drawn().templates[0].placements) == 5 and pipeline.model.scene.templates[0] is original
        )
        controls["Template"].value = 2
        assert press("Recolour the template") == "No such template: there are 1"
    finally:
        viewer.viser_server.stop()


def test_without_repeats_the_splat_is_as_it_was(given, tmp_path, capsys):
    with searching(lambda _: []):
        result = train(tmp_path, "instgs", *given)
    assert "No repeated objects were found, so the splat is as it was." in capsys.readouterr().out
    assert (result / "splat.ply").read_bytes() == given[1].read_bytes()
    assert report(result)["templates"] == [] and report(result)["steps"] == 0


def test_a_failed_search_and_a_stop_lose_no_training(given, tmp_path):
    def refuse(_):
        raise InputError("no model")

    def stop(gaussians):
        os.kill(os.getpid(), signal.SIGINT)
        return ducks(gaussians)

    with searching(refuse):
        first = train(tmp_path / "1", "instgs", *given[2:], "--budget", 1200, "--max-num-iterations", 450, code=1)
    assert report(first)["error"] == "no model"
    with searching(stop):
        second = train(tmp_path / "2", "instgs", "--load-dir", first, code=130)
    with searching(refuse):
        facts = report(train(tmp_path / "3", "instgs", "--load-dir", second, "--max-num-iterations", 550))
    assert facts["steps"] == 550 and facts["input_gaussians"] == 1200 and len(facts["templates"][0]["instances"]) == 4


def test_a_bare_splat_is_fitted_to_its_own_renders(given, tmp_path):
    photos = [photo.camera for photo in toys.generated()[0]]
    with searching(ducks), mock.patch("ns_instgs.views.survey", lambda *_: photos):
        result = train(tmp_path, "instgs", *given[:2], "--max-num-iterations", 250)
    before, _, held_out = toys.trained()
    scene = load_scene(result)
    assert len(scene.templates[0].placements) == 4
    assert np.isin(scene.background.means, before.means).all()
    assert scenes.psnr(scene.expanded().to("cpu"), held_out) > scenes.psnr(before, held_out) - 0.5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--template-share", 0], "--template-share must be above 0"), (["--masks", "nowhere"], "must name a folder")],
)
def test_bad_flags_are_refused_before_any_training(given, tmp_path, flags, cause):
    assert cause in report(train(tmp_path, "instgs", *given[2:], *flags, code=1))["error"]


def test_a_search_that_cannot_work_is_refused_before_any_training(given, tmp_path):
    masks = toys.write_masks(tmp_path)
    cases = {
        "give one of them": [*given[2:], "--masks", masks, "--prompt", "duck"],
        "names nothing": [*given[2:], "--prompt", "."],
        "no photos for --masks": [*given[:2], "--masks", masks],
    }
    for cause, flags in cases.items():
        result = train(tmp_path / cause, "instgs", *flags, "--max-num-iterations", 3, code=1)
        assert cause in report(result)["error"] and report(result)["templates"] == []
        assert not (result / "nerfstudio_models").exists()


def test_a_resumed_search_can_drop_its_prompt(given, tmp_path):
    flags, masks = ["--budget", 300, "--max-num-iterations", 3, "--prompt", "duck"], toys.write_masks(tmp_path)
    with mock.patch.object(finding, "find_repeats", side_effect=InputError("no model")) as find:
        first = train(tmp_path / "first", "instgs", *given[2:], *flags, code=1)
        for flags in ([], ["--masks", masks], ["--prompt", ""]):
            train(tmp_path / "second", "instgs", "--load-dir", first, *flags, code=1)
    asked = [(call.args[2].prompt, call.args[2].masks) for call in find.call_args_list[1:]]
    assert asked == [("duck", None), (None, masks), (None, None)]


def test_an_input_is_never_written_to(instgs_run, given):
    path = instgs_run / "scene.instgs"
    content = path.read_bytes()
    train(instgs_run.parents[2], "instgs", "--splat", path, *given[2:], code=1)
    train(instgs_run.parents[2] / "other", "instgs", "--splat", instgs_run, "--output", path, code=1)
    assert path.read_bytes() == content
