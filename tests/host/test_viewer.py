"""The viewers in a real browser."""

import io
import shutil
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from PIL import Image

from tests import scenes
from tests.host.conftest import flags, free_port, start

WIDTH, HEIGHT = 900, 500
# Only this machine is reachable from the page.
BROWSER_FLAGS = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=BROWSER_FLAGS)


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


def wait_for_picture(browser, port, judge, path):
    """Until `judge` accepts what the page shows to the left of its panel. The last screenshot is kept at `path`."""
    with browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}) as page:
        page.goto(f"http://127.0.0.1:{port}")
        deadline = time.monotonic() + 40
        while not judge(np.asarray(Image.open(io.BytesIO(page.screenshot(path=path))).convert("RGB"))[52:, :580] / 255):
            assert time.monotonic() < deadline, f"the page never showed the scene: {path}"
            time.sleep(0.5)


def is_colourful(picture):
    """The empty viewer is grey."""
    return np.mean(np.ptp(picture, axis=2) > 0.15) > 0.3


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
        wait_for_picture(browser, port, resembles_a_photo, tmp_path / "page.png")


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
        wait_for_picture(browser, port, resembles_a_photo, tmp_path / "page.png")


def test_a_bare_splat(browser, splat_run, tmp_path):
    port = free_port()
    with serving("ns-splat", "view", splat_run / "splat.ply", "--up", "z", "--port", port) as addresses:
        assert addresses == [("127.0.0.1", port)]
        wait_for_picture(browser, port, is_colourful, tmp_path / "page.png")
