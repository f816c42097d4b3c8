"""`ns-train instgs`, and the host's commands on its runs."""

import json
import os
import signal
from unittest import mock

import numpy as np
import pytest

import ns_instgs
from ns_instgs import finding
from ns_splat.errors import InputError
from ns_splat.files.runs import load_scene
from ns_splat.files.splats import read_scene, read_splat, write_splat
from ns_splat.scene.camera import Camera
from ns_splat.scene.instanced import InstancedScene
from tests import scenes
from tests.files.splat_builders import assert_same
from tests.host.browsing import TOP, browser, is_colourful, viewing  # noqa: F401
from tests.host.conftest import free_port, report, run, train
from tests.instgs import toys

pytest.importorskip("nerfstudio")

DETR = ["--detector", "facebook/detr-resnet-50"]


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
    flags = ["--masks", masks, "--holdout", 8, "--max-num-iterations", 400, "--output", folder / "copy.instgs"]
    return train(folder, "instgs", *given, *flags)


def test_the_ducks_are_found_and_stored_once(instgs_run):
    facts, scene = report(instgs_run), load_scene(instgs_run)
    (template,) = facts["templates"]
    centres = np.array([instance["centre"] for instance in template["instances"]])
    gaps = np.linalg.norm(centres[:, None] - [pose.translation for pose in toys.POSES[:4]], axis=2)
    assert len(centres) == 4 and gaps.min(axis=0).max() < 0.15
    assert facts["bytes_before"] > 3 * facts["bytes_after"] > 3 * scene.templates[0].nbytes
    scores = facts["scores"]["held_out"]
    assert scores["result"]["psnr"] > scores["input"]["psnr"] - 0.1
    assert [facts["fps_before"], facts["fps_after"]] == [scores["input"]["fps"], scores["result"]["fps"]]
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


def test_the_viewers_panel_picks_edits_and_saves(browser, instgs_run, tmp_path):  # noqa: F811
    def red(picture):
        return np.mean(picture[..., 0] > 3 * picture[..., 1] + 0.15)

    def centres(scene):
        return np.array([placement.translation for placement in scene.templates[0].placements])

    with viewing(browser, instgs_run, tmp_path) as (user, model):
        page, original, plain = user.page, model.scene, user.sees(is_colourful)
        (client,) = model.panel.viser_server.get_clients().values()
        eye, target, up = client.camera.position, client.camera.look_at, client.camera.up_direction
        camera = Camera.looking_at(eye, target, up, len(plain) / 2 / np.tan(client.camera.fov / 2), *plain.shape[1::-1])
        places = model.panel.viser_from_world.apply(centres(original))
        pixels, above = (camera.project(places + np.array([0, 0, lift]))[0] + [0, TOP] for lift in (0, 0.01))
        chosen = int(np.linalg.norm(pixels - [290, 280], axis=1).argmin())
        x, y = pixels[chosen]

        user.presses("Pick an instance")
        user.reads("Click an object")
        page.mouse.click(x, y)
        user.reads(f"Instance {chosen + 1} of 4")
        user.presses("Recolour the template")
        user.sees(lambda picture: red(picture) > red(plain) + 0.01)
        arrow = (above - pixels)[chosen] / np.linalg.norm((above - pixels)[chosen])  # The handle's upward one.
        page.mouse.move(*pixels[chosen] + 40 * arrow)
        page.mouse.down()
        page.mouse.move(*pixels[chosen] + 100 * arrow, steps=3)
        page.mouse.up()
        user.sees(lambda _: centres(model.drawn())[chosen, 2] > centres(original)[chosen, 2] + 0.1)
        for button, answer in [("Add a moved copy", "5 of 5"), ("Remove the instance", "Removed"), ("Undo", "Undone")]:
            user.presses(button)
            user.reads(answer)
        for number in (1, 2):
            user.presses("Save")
            user.reads(f"Saved edited-{number}.instgs")
        painted = user.sees(lambda picture: red(picture) > red(plain) + 0.01)
        user.ticks("Tint by instance")
        user.sees(lambda picture: red(picture) < 0.7 * red(painted))
        page.get_by_label("Template", exact=True).fill("2")
        user.reads("No such template: there are 1")
    saved = centres(read_scene(instgs_run / "edited-1.instgs"))
    assert model.scene is original and np.allclose(saved[4], saved[chosen])
    assert (np.linalg.norm(saved[:4] - centres(original), axis=1) > 0.1).nonzero()[0].tolist() == [chosen]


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


def test_a_bare_splat_is_fitted_to_its_own_renders_from_python(given, tmp_path):
    photos = [photo.camera for photo in toys.generated()[0]]
    with searching(ducks), mock.patch("ns_splat.scene.stand_ins.select_views", lambda *_: photos):
        result = ns_instgs.run(splat=given[1], max_num_iterations=250, output_dir=tmp_path)
    before, _, held_out = toys.trained()
    scene = load_scene(result.folder)
    assert len(scene.templates[0].placements) == 4 and scene.nbytes == result.scene.nbytes
    assert np.isin(scene.background.means, before.means).all()
    assert scenes.psnr(scene.expanded().to("cpu"), held_out) > scenes.psnr(before, held_out) - 0.5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--template-share", 0], "--template-share must be above 0"),
        (["--background-share", 2], "--background-share must be above 0"),
        (["--masks", "nowhere"], "must name a folder"),
        (DETR, "--detector would have no effect"),
    ],
)
def test_bad_flags_are_refused_before_any_training(given, tmp_path, flags, cause):
    assert cause in report(train(tmp_path, "instgs", *given[2:], *flags, code=1))["error"]


def test_a_search_that_cannot_work_is_refused_before_any_training(given, tmp_path):
    masks = toys.write_masks(tmp_path)
    cases = {
        "give one of them": [*given[2:], "--masks", masks, "--prompt", "duck"],
        "names nothing": [*given[2:], "--prompt", "."],
        "does not know 'duck'": [*given[2:], "--prompt", "duck", *DETR],
        "no photos for --masks": [*given[:2], "--masks", masks],
    }
    for cause, flags in cases.items():
        result = train(tmp_path / cause, "instgs", *flags, "--max-num-iterations", 3, code=1)
        assert cause in report(result)["error"] and report(result)["templates"] == []
        assert not (result / "nerfstudio_models").exists()


def test_a_resumed_search_can_drop_its_prompt(given, tmp_path):
    flags = ["--budget", 300, "--max-num-iterations", 3, "--prompt", "bird", *DETR]
    masks = toys.write_masks(tmp_path)
    with mock.patch.object(finding, "find_repeats", side_effect=InputError("no model")) as find:
        first = train(tmp_path / "first", "instgs", *given[2:], *flags, code=1)
        for flags in ([], ["--masks", masks], ["--prompt", ""]):
            train(tmp_path / "second", "instgs", "--load-dir", first, *flags, code=1)
    asked = [(call.args[2].prompt, call.args[2].masks) for call in find.call_args_list[1:]]
    assert asked == [("bird", None), (None, masks), (None, None)]


def test_a_finished_search_cannot_be_given_another_prompt(instgs_run, tmp_path):
    result = train(tmp_path, "instgs", "--load-dir", instgs_run, "--prompt", "chair", code=1)
    assert "has finished its search, so --prompt cannot change" in report(result)["error"]


def test_an_input_is_never_written_to(instgs_run, given):
    path = instgs_run / "scene.instgs"
    content = path.read_bytes()
    train(instgs_run.parents[2], "instgs", "--splat", path, *given[2:], code=1)
    train(instgs_run.parents[2] / "other", "instgs", "--splat", instgs_run, "--output", path, code=1)
    assert path.read_bytes() == content
