"""The panel in a real browser."""

import io
import time

import numpy as np
from PIL import Image

from ns_splat.align.given import read_transforms
from ns_splat.align.score import errors
from tests.graphreg import yard
from tests.host.conftest import free_port, train
from tests.host.test_viewer import HEIGHT, WIDTH, browser, serving  # noqa: F401


def until(condition, what):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, what
        time.sleep(0.3)


def test_tinting_and_picking_point_pairs_after_a_refusal(browser, tmp_path, monkeypatch):  # noqa: F811
    """Both inputs have the same cameras, so a point of one lies at the same pixel as its twin in the other."""
    monkeypatch.setattr("ns_graphreg.pair.hypotheses", lambda *_: [])
    frame = yard.frame(3)
    parts = [yard.part(-2, 2, 0, pose, photos=2) for pose in (None, frame)]
    runs = [yard.write_run(tmp_path / name, part) for name, part in zip("ab", parts, strict=True)]
    folder = train(tmp_path, "graphreg", "--splats", *runs, "--ablation.nodes", "keypoints", code=1)

    port = free_port()
    with (
        serving("ns-viewer", "--load-config", folder / "config.yml", "--viewer.websocket-port", port),
        browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}) as page,
    ):

        def orange():
            shot = np.asarray(Image.open(io.BytesIO(page.screenshot(path=tmp_path / "page.png"))).convert("RGB"), float)
            return np.mean(shot[150:400, 150:450, 0] > 3 * shot[150:400, 150:450, 2] + 20)

        page.goto(f"http://127.0.0.1:{port}")
        page.locator("input[value='Result']:visible").click(timeout=60_000)
        assert orange() < 0.3
        page.get_by_role("option", name="Tinted by source").click()
        until(lambda: orange() > 0.6, "the splat was never tinted")
        for count, pixel in enumerate([(200, 200), (400, 220), (290, 380)], 1):
            page.get_by_role("button", name="Pick a point pair").click()
            for request in ("Click a point on the result", "Now click the same point"):
                page.get_by_text(request).wait_for()
                page.mouse.click(*pixel)
            page.get_by_text(f"{count} of at least" if count < 3 else "3 pairs are in").wait_for()
    assert errors(read_transforms(folder / "start.json")["2"], frame, parts[1].probes, parts[1].size)["position"] < 0.02
