"""The viewers in a real browser."""

# ruff: noqa: F811

import re
import shlex
import time
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image

from ns_splat import cli
from ns_splat.files.captures import read_capture
from ns_splat.files.posed_scene import PosedScene
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene import harmonics
from ns_splat.scene.instanced import InstancedScene, Template
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from tests import scenes
from tests.host.browsing import LEFT, browser, is_colourful, share_of, viewing, visiting  # noqa: F401
from tests.host.conftest import flags, free_port, start
from tests.showing import exhibits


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
    # The view opens a little ahead of the photo's camera, so it shows less.
    return any(np.corrcoef(shown, middle(photo.rgb / 255, 0.55))[0, 1] > 0.8 for photo in scenes.generated()[0])


def test_ns_viewer_opens_on_the_scene_and_on_loopback(browser, any_run, tmp_path):
    port = free_port()
    with serving("ns-viewer", "--load-config", any_run / "config.yml", "--viewer.websocket-port", port) as addresses:
        assert addresses == [("127.0.0.1", port)]
        with visiting(browser, port, tmp_path) as user:
            user.sees(resembles_a_photo)
            assert not re.search("Training|Train Speed|Train Util|Step", user.page.locator("body").inner_text())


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
            user.reads("Pause Training")
            user.ticks("Blending depth")
            user.reads(re.compile(r"Before: [\d.]+ on average"))


def test_reorg_s_panel_compares_two_labelled_sides(browser, reorg_run, tmp_path):
    def empty(picture):
        return share_of(picture, (38, 42, 55), 0.05)  # The host's background.

    with viewing(browser, reorg_run, tmp_path) as (user, model):
        user.sees(resembles_a_photo)
        model.before = model.before[:1]
        user.chooses("Show", "Before")
        user.sees(lambda picture: empty(picture) > 0.8)
        user.chooses("Show", "Before | after")
        user.sees(lambda picture: empty(picture[:, :220]) > 0.8 and is_colourful(picture[:, 240:]))
        labels = [np.s_[10:36, 165:220], np.s_[10:36, 244:290]]  # White letters on black, on each side of the divider.
        user.receives(
            lambda sent: all(share_of(sent[at], 0) > 0.3 and share_of(sent[at], 255, 0.4) > 0.03 for at in labels)
        )
        user.ticks("Blending depth")
        user.sees(lambda picture: share_of(picture[:, :220], (0, 0, 0)) > 0.8 and is_colourful(picture[:, 240:]))
        before, after = map(float, re.findall(r"[\d.]+", user.reads("on average")))
        assert before <= 1 and after > 5
        user.reads("a pixel")


def test_a_bare_splat_opens_on_a_phone_without_training_controls(browser, tmp_path):
    port = free_port()
    write_splat(exhibits.ball(), tmp_path / "ball.ply")
    with serving("ns-splat", "view", tmp_path / "ball.ply", "--port", port) as addresses:
        assert addresses == [("127.0.0.1", port)]
        with visiting(browser, port, tmp_path, size=(390, 700)) as user:
            user.reads(re.compile(r"^Resolution: \d+x1200"))
            assert not re.search("Train|Step", user.page.locator("body").inner_text())
            panel = user.page.get_by_text("Connected")  # A click on it folds or opens the panel.
            panel.click()
            first = user.sees(lambda picture: is_colourful(picture[200:300]) and is_colourful(picture[400:500]))
            assert not is_colourful(first[300:400, [0, -1]])
            panel.click()
            user.presses("Try another way up")
            panel.click()
            user.sees(lambda picture: is_colourful(picture[200:300]) and np.abs(picture - first)[200:300].mean() > 0.02)


@contextmanager
def opened(splat, shots=(), source=(), up=None):
    from ns_splat.host.viewer import bare

    scene = splat if isinstance(splat, InstancedScene) else InstancedScene(splat)
    viewer = bare.opened(PosedScene(scene, shots, up), source, "127.0.0.1", free_port())
    viewer.control_panel._max_res.value = LEFT
    try:
        yield viewer
    finally:
        viewer.viser_server.stop()


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The working folder, whose name needs quoting in a shell and escaping in Markdown."""
    folder = tmp_path / "it's  {a} `folder` <b>"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


def paste_command(user, elsewhere):
    """Runs the Render tab's command from another folder, in a small size. Gives the file that it wrote."""
    user.presses("Generate command")
    words = shlex.split(user.page.get_by_role("code").inner_text())
    with chdir(elsewhere):
        cli.main([*words[1:], "--size", "58", "44"])
    return Path(words[3])


def test_the_render_tab_s_commands_run_as_pasted(browser, here, tmp_path):
    write_splat(exhibits.ball(), here / "a ball.ply")
    with (
        opened(exhibits.ball(), source=[here / "a ball.ply"], up=exhibits.UP) as viewer,
        visiting(browser, viewer.viser_server.get_port(), tmp_path) as user,
    ):
        user.reads(f"Resolution: {LEFT}")
        view = viewer.pipeline.model.scene_view
        user.page.get_by_role("tab", name="Render").click()
        user.types("Render name", "my flight")
        user.page.get_by_label("Seconds").fill("0.5")
        keyframes = [view.opening, view.opening.orbited(1.5)]
        for count, keyframe in enumerate(keyframes, 1):
            view.show(keyframe)
            user.presses("Add keyframe")
            user.reads(f"Keyframes: {count}.")
        with av.open(str(paste_command(user, tmp_path))) as video:
            frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        ends = [as_bytes(render(exhibits.ball().to("cpu"), each.camera(58, 44)).image) for each in keyframes]
        assert len(frames) == 15
        assert min(map(exhibits.psnr, frames[::14], ends)) > 27 > exhibits.psnr(*ends)

        user.presses("Clear keyframes")
        user.reads("Keyframes: 0.")
        user.presses("Add keyframe")
        user.reads("Keyframes: 1.")
        picture = paste_command(user, tmp_path)
        assert picture == here / "renders/my flight-2.png"
        assert exhibits.psnr(np.asarray(Image.open(picture)), ends[1]) > 35
        user.types("Render name", "../a")
        user.presses("Generate command")
        user.reads("Give a name that has no slash")


def test_a_file_of_instances_is_edited_and_exported(browser, here, tmp_path):
    poses = [Similarity(translation=np.array([3.0 * number, 0, 0])) for number in range(3)]
    scene = InstancedScene(exhibits.ball(10), (Template.of(exhibits.ball(200), poses),))
    with opened(scene) as viewer, visiting(browser, viewer.viser_server.get_port(), tmp_path) as user:
        undo = user.page.get_by_role("button", name="Undo")
        user.page.get_by_label("Instance", exact=True).fill("1")
        user.reads("Instance 1 of 3")
        place = undo.evaluate("button => button.offsetTop")
        for answer in ("Removed", "Pick an instance, or"):
            user.presses("Remove the instance")
            user.reads(answer)
        for colour, answer in (("#0a", "#0a is not a colour"), ("#0a0aff", "Recoloured")):
            user.types("Colour", colour)
            user.presses("Recolour the template")
            user.reads(answer)
        user.page.get_by_role("button", name="Save", exact=True).click()
        user.reads("Saved edited-1.instgs")
        assert undo.evaluate("button => button.offsetTop") == place
        user.page.get_by_role("tab", name="Export").click()
        user.presses("Save the file")
        user.reads("Saved 410 Gaussians")
    copies = read_splat(here / "exports/scene.ply")[10:]
    assert copies.means[:, 0].min() > 1.9
    assert harmonics.colours(copies.sh[:, :, 0]).mean(axis=0) == pytest.approx([0.04, 0.04, 1], abs=0.02)


def test_our_viewer_leaves_other_methods_viewers_as_they_are():
    import viser
    from nerfstudio.viewer import render_panel, viewer

    before = (viser.infra.WebsockServer, viser.GuiApi.configure_theme, viser._gui_api.svg_from_icon)
    with opened(exhibits.ball(10)):
        assert (viser.infra.WebsockServer, viser.GuiApi.configure_theme, viser._gui_api.svg_from_icon) == before
        assert viewer.populate_render_tab is render_panel.populate_render_tab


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

    monkeypatch.setattr(module, "_MOVING_GAUSSIANS", 300)
    with opened(read_splat(splat_run / "splat.ply")) as viewer:
        writer.GLOBAL_BUFFER["events"][writer.EventName.VIS_RAYS_PER_SEC.value] = {"avg": 1000}
        machine, model = RenderStateMachine(viewer, 10, SimpleNamespace()), viewer.pipeline.model
        module.tuning.keep_sharp(machine)
        counts = {}
        for machine.state in ("low_move", "high"):
            height, width = machine._calculate_image_res(2.0)
            camera = model.scene_view.opening.camera(width, height)
            counts[height] = len(model.scene_view.lightened(model.gaussians, camera))
    assert counts == {270: pytest.approx(280, abs=20), LEFT // 2: len(model.gaussians)}


def test_photos_are_hung_once_a_page_has_opened(browser, splat_run, tmp_path):
    with viewing(browser, splat_run, tmp_path, photos=True) as (user, model):
        viewer = model.scene_view.viewer
        user.sees(lambda _: len(viewer.camera_handles) == len(viewer.pipeline.datamanager.views.train_shots))
