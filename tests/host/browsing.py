"""A run's viewer in real Chromium."""

import io
import shutil
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from tests.host.conftest import free_port

WIDTH, HEIGHT = 900, 448
LEFT, TOP = 580, 0  # The scene is shown to the left of the panel.
# Only this machine is reachable from the page.
BROWSER_FLAGS = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE = 90  # seconds


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=BROWSER_FLAGS)


class Visit:
    """What a user does on the page. The last screenshot is kept in `folder`."""

    def __init__(self, page, folder):
        self.page, self.path, self._sent = page, folder / "page.png", None
        page.on("websocket", lambda socket: socket.on("framereceived", self._keep))

    def _keep(self, frame):
        from msgspec import msgpack  # As viser does.

        for message in msgpack.decode(frame):
            self._sent = message.get("rgb_bytes", self._sent)

    def receives(self, judge):
        """For thin marks. A browser without a GPU lowers its own resolution until a screenshot loses them."""
        deadline = time.monotonic() + PATIENCE
        while not (self._sent and judge(np.asarray(Image.open(io.BytesIO(self._sent))) / 255)):
            assert time.monotonic() < deadline, "the page was never sent it"
            self.page.wait_for_timeout(100)

    def sees(self, judge):
        """Waits until `judge` accepts the picture of the scene, and returns that."""
        deadline = time.monotonic() + PATIENCE
        while True:
            shot = Image.open(io.BytesIO(self.page.screenshot(path=self.path))).convert("RGB")
            if judge(picture := np.asarray(shot)[TOP:, :LEFT] / 255):
                return picture
            assert time.monotonic() < deadline, f"the page never showed it: {self.path}"
            time.sleep(0.2)

    def reads(self, text):
        return self.page.get_by_text(text).first.inner_text()

    def presses(self, name):
        self.page.get_by_role("button", name=name).click()

    def ticks(self, label):
        self.page.get_by_label(label, exact=True).dispatch_event("click")  # A hint may lie over it.

    def types(self, label, text):
        """Into a text box, key by key. viser does not tie those to their labels."""
        box = self.page.locator(f"xpath=//label[.='{label}']/following::input[1]")
        box.fill("")
        box.press_sequentially(text)

    def chooses(self, label, option):
        self.page.get_by_label(label, exact=True).first.click()
        self.page.get_by_role("option", name=option, exact=True).click()


@contextmanager
def visiting(browser, port, folder, size=(WIDTH, HEIGHT)):
    """Fails at its end if the page has asked for anything but the viewer's own files."""
    with browser.new_page(viewport={"width": size[0], "height": size[1]}) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.set_default_timeout(1000 * PATIENCE)
        user = Visit(page, folder)
        page.goto(f"http://127.0.0.1:{port}")
        yield user
        assert [url for url in asked if not url.startswith((f"http://127.0.0.1:{port}/", "blob:", "data:"))] == []


@contextmanager
def viewing(browser, run, folder, photos=False):
    """As `ns-viewer` does, but in this process, which saves importing the host. Gives the visit and the model."""
    from nerfstudio.utils import writer
    from nerfstudio.utils.eval_utils import eval_setup
    from nerfstudio.viewer.viewer import Viewer

    config, pipeline, _, _ = eval_setup(run / "config.yml")
    config.viewer.websocket_port, config.logging.local_writer.enable = free_port(), False
    writer.setup_local_writer(config.logging, max_iter=1)
    viewer = Viewer(config.viewer, run / "log.txt", run, pipeline, train_lock=threading.Lock())
    try:
        if photos:
            viewer.init_scene(pipeline.datamanager.train_dataset, "completed")
        viewer.control_panel._max_res.value = LEFT
        with visiting(browser, config.viewer.websocket_port, folder) as user:
            user.reads(f"Resolution: {LEFT}")
            yield user, pipeline.model
    finally:
        viewer.viser_server.stop()


def share_of(picture, rgb, tolerance=0.12):
    return (np.abs(picture - np.divide(rgb, 255)).max(axis=2) < tolerance).mean()


def is_colourful(picture):
    """The empty viewer is grey."""
    return np.mean(np.ptp(picture, axis=2) > 0.15) > 0.2
