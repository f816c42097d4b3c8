"""The viewers in a real browser."""

# ruff: noqa: F811

import re
import shutil
import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image

from ns_splat.files.captures import read_capture
from ns_splat.files.splats import read_splat
from ns_splat.scene.similarity import Similarity
from tests import scenes
from tests.host.browsing import browser, is_colourful, share_of, viewing, visiting  # noqa: F401
from tests.host.conftest import flags, free_port, start


@contextmanager
def serving(*command):
    """Runs the command until the block ends, and gives the addresses that it listens on."""
    with start(*command) as process:
        try:
            deadline, addresses = time.monotonic() + 180, []
            while not addresses:
                assert process.poll() is None, process.stdout.read()
                assert time.monotonic() < deadline
                time.sleep(0.2)
                addresses = [c.laddr for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
            yield addresses
        finally:
            process.kill()


def resembles_a_photo(picture):
    """The middle of the view is the middle of a training photo, the right way up."""

    def middle(pixels, share):
        height, width = pixels.shape[:2]
        half = share * height / 2
        box = (width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half)
        small = np.asarray(Image.fromarray(np.uint8(pixels * 255)).resize((12, 12), Image.BOX, box), float)
        return (small - small.mean(axis=(0, 1))).ravel()

    if not is_colourful(picture):
        return False
    shown = middle(picture, 0.7)
    return any(np.corrcoef(shown, middle(photo.rgb / 255, 0.67))[0, 1] > 0.8 for photo in scenes.generated()[0])


def test_ns_viewer_opens_on_the_scene_and_on_loopback(browser, any_run, tmp_path):
    port = free_port()
    with serving("ns-viewer", "--load-config", any_run / "config.yml", "--viewer.websocket-port", port) as addresses:
        assert addresses == [("127.0.0.1", port)]
        with visiting(browser, port, tmp_path) as user:
            user.sees(resembles_a_photo)


def test_ns_viewer_listens_where_it_is_told(splat_run, monkeypatch):
    import yaml
    from nerfstudio.configs.base_config import ViewerConfig

    config = yaml.load((splat_run / "config.yml").read_text(), yaml.Loader)
    monkeypatch.setattr("sys.argv", ["ns-viewer", "--viewer.websocket_host=0.0.0.0"])
    config.viewer = ViewerConfig(websocket_host="0.0.0.0")
    assert config.viewer.websocket_host == "0.0.0.0"


def test_training_is_live_in_the_viewer(browser, splat_run, tmp_path):
    port, placed = free_port(), flags(tmp_path, "reorg")[1]
    arguments = ["--splat", splat_run, "--rounds", 0, "--max-num-iterations", 10**6, "--viewer.websocket-port", port]
    with serving("ns-train", "reorg", *placed, *arguments, "--logging.steps-per-log", 10**6) as addresses:
        assert addresses == [("127.0.0.1", port)]
        with visiting(browser, port, tmp_path) as user:
            user.sees(resembles_a_photo)
            user.ticks("Blending depth")
            user.reads(re.compile(r"Before: [\d.]+ on average"))


def test_reorg_s_panel_opens_on_a_run_that_names_the_plain_model(browser, reorg_run, tmp_path):
    """As those of 0.2.0 do."""
    run = shutil.copytree(reorg_run, tmp_path / "run")
    text = (run / "config.yml").read_text()
    assert "ns_reorg.model.ReorgModel" in text
    (run / "config.yml").write_text(text.replace("ns_reorg.model.ReorgModel", "ns_splat.host.model.SplatModel"))

    def empty(picture):
        return share_of(picture, (38, 42, 55), 0.05)  # The host's background.

    with viewing(browser, run, tmp_path) as (user, model):
        user.sees(resembles_a_photo)
        model.before = model.before[:1]
        user.chooses("Show", "Before")
        user.sees(lambda picture: empty(picture) > 0.8)
        user.chooses("Show", "Before | after")
        user.sees(lambda picture: empty(picture[:, :220]) > 0.8 and is_colourful(picture[:, 240:]))
        user.ticks("Blending depth")
        user.sees(lambda picture: share_of(picture[:, :220], (0, 0, 0)) > 0.8 and is_colourful(picture[:, 240:]))
        before, after = map(float, re.findall(r"[\d.]+", user.reads("on average")))
        assert before <= 1 and after > 5
        user.reads("a pixel")


def test_a_bare_splat(browser, splat_run, tmp_path):
    port = free_port()
    with serving("ns-splat", "view", splat_run / "splat.ply", "--port", port) as addresses:
        assert addresses == [("127.0.0.1", port)]
        with visiting(browser, port, tmp_path) as user:
            user.reads("Resolution: 1200")
            first = user.sees(is_colourful)
            user.presses("Try another way up")
            user.sees(lambda picture: np.abs(picture - first).mean() > 0.05)


@contextmanager
def opened(splat, shots=()):
    from ns_splat.host.viewer import bare

    viewer = bare.opened(splat, None, "127.0.0.1", free_port(), shots)
    try:
        yield viewer
    finally:
        viewer.viser_server.stop()


@pytest.mark.parametrize(("tag", "quarters"), [(1, 0), (8, -1), (3, 2), (6, 1)])
def test_photos_that_are_stored_sideways_open_upright(splat_run, capture, tmp_path, tag, quarters):
    """`quarters` counter-clockwise turns make the stored pixels of what is shown."""
    exif, turn = Image.Exif(), np.linalg.matrix_power([[0, 1.0, 0], [-1, 0, 0], [0, 0, 1]], quarters)
    exif[ExifTags.Base.Orientation] = tag
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", exif=exif)
    shots = []
    for shot in read_capture(capture).shots:
        camera = replace(shot.camera, camera_from_world=Similarity(turn) @ shot.camera.camera_from_world)
        shots.append(replace(shot, path=tmp_path / "a.jpg", camera=camera))
    with opened(read_splat(splat_run / "splat.ply"), shots) as viewer:
        assert viewer.pipeline.model.scene_view.up[2] > 0.95


def test_a_slow_splat_stays_sharp_in_motion_and_is_thinned_only_then(splat_run, monkeypatch):
    from nerfstudio.utils import writer
    from nerfstudio.viewer.render_state_machine import RenderStateMachine

    from ns_splat.host.viewer import scene_view as module

    monkeypatch.setattr(module, "_SKETCH", 300)
    with opened(read_splat(splat_run / "splat.ply")) as viewer:
        writer.GLOBAL_BUFFER["events"][writer.EventName.VIS_RAYS_PER_SEC.value] = {"avg": 1000}
        machine, model = RenderStateMachine(viewer, 10, SimpleNamespace()), viewer.pipeline.model
        module.keep_sharp(machine)
        counts = {}
        for machine.state in ("low_move", "high"):
            height, width = machine._calculate_image_res(2.0)
            camera = model.scene_view.opening[0].resized(width, height)
            counts[height] = len(model.scene_view.lightened(model.gaussians, camera))
    assert counts == {270: pytest.approx(280, abs=20), 600: len(model.gaussians)}


def test_photos_are_hung_once_a_page_has_opened(browser, splat_run, tmp_path):
    with viewing(browser, splat_run, tmp_path, photos=True) as (user, model):
        viewer = model.scene_view.viewer
        user.sees(lambda _: len(viewer.camera_handles) == len(viewer.pipeline.datamanager.train_shots))
