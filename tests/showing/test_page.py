"""Pages, in real Chromium and from the disk."""

# ruff: noqa: F811

import base64
import io
import json
import re
import runpy
import time
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from ns_splat import cli
from ns_splat.files.posed_scene import read_posed_scene
from ns_splat.files.splats import write_splat
from ns_splat.page import library
from ns_splat.scene.instanced import InstancedScene, Template
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from tests import scenes
from tests.host.browsing import PATIENCE, browser  # noqa: F401
from tests.showing.exhibits import UP, ball, finished_run, psnr, shiny

DESKTOP = {"viewport": {"width": 480, "height": 300}}
PHONE = {"viewport": {"width": 390, "height": 560}, "has_touch": True, "is_mobile": True}
ODD = "<img src=x onerror=alert(1)> <!-- <script> {{ 7 }} &amp;"
ON_EARTH = Similarity(Rotation.from_rotvec([0.3, -0.5, 1]).as_matrix(), np.array([4157123.0, 671456, 4774789]), 3.0)


def convert(*words):
    cli.main(["convert", *map(str, words)])


def content_of(path):
    return json.loads(re.search(r'<script id="content"[^>]*>(.*?)</script>', path.read_text())[1])


@contextmanager
def opened(browser, path, device):
    """Gives the page, and a function that waits until it shows what our renderer does from a viewpoint."""
    with browser.new_page(**device) as page:
        troubles = []
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or troubles.append(request.url))
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(path.as_uri())
        page.get_by_role("status").wait_for(state="hidden")

        def shows(posed, view, decibels=32):
            """The engine ends a Gaussian at 2.8 deviations, which costs these large ones all but about 35 dB."""
            ours = as_bytes(render(posed.scene.to("cpu"), view.camera(*device["viewport"].values())).image)
            deadline = time.monotonic() + PATIENCE / 3
            while True:
                shot = np.asarray(Image.open(io.BytesIO(page.screenshot(path=path.with_suffix(".png")))).convert("RGB"))
                if (found := psnr(shot[56:-110], ours[56:-110])) > decibels:  # between the title and the buttons
                    return
                assert time.monotonic() < deadline, f"{found:.1f} dB: {path.with_suffix('.png')}"

        yield page, shows
        assert troubles == []


def drag(page, start, by):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*np.add(start, by).tolist())
    page.mouse.up()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A ball under a sky, in earth-centred coordinates, with a photo whose name looks like markup."""
    photos, _ = scenes.moved(*scenes.generated(), ON_EARTH)
    photos[0] = replace(photos[0], name=f"{ODD}.png")
    return finished_run(tmp_path_factory.mktemp("secret place"), shiny(ball(sky=80)).transformed(ON_EARTH), photos[:6])


def test_a_run_s_page_matches_our_renderer_as_it_orbits_and_visits_the_photos(browser, run, tmp_path):
    path = tmp_path / f"{ODD}.html"
    convert(run, path)
    posed = read_posed_scene(run)
    first = posed.first_view()
    with opened(browser, path, DESKTOP) as (page, shows):
        shows(posed, first)
        drag(page, (100, 150), (150, 0))
        shows(posed, first.orbited(-np.pi / 2))
        page.get_by_label("Photo", exact=True).select_option(label=f"{ODD}.png")
        shows(posed, posed.photo_views()[f"{ODD}.png"])
        page.get_by_role("button", name="Reset").click()
        page.get_by_role("button", name="Fly").click()
        drag(page, (100, 150), (30, 0))
        fov = 2 * np.arctan(150 / first.camera(480, 300).fy)
        glance = Rotation.from_rotvec(0.15 * fov * first.up).apply(first.pivot - first.eye)
        shows(posed, replace(first, pivot=first.eye + glance))
        assert page.title() == page.locator("h1").text_content() == ODD


def test_instances_keep_their_own_looks_and_a_pinch_goes_closer_on_a_phone(browser, tmp_path):
    own = replace(shiny(ball(600)), antialiased=True)
    offsets = np.zeros((3, 7, len(own)), np.float32)
    offsets[1, 2] = 0.4 * own.means[:, 0]  # One is sheared, and has a red half.
    offsets[1, 3] = 1.5 * (own.means[:, 2] > 0)
    offsets[2, 6] = -9 * (own.means[:, 2] > 0.3)  # One has lost its top.
    poses = [Similarity(Rotation.from_rotvec(n * UP).as_matrix(), 2.2 * n * UP, 1 - 0.2 * n) for n in range(3)]
    floor = replace(ball(200).transformed(Similarity(translation=-1.5 * UP, scale=0.5)), antialiased=True)
    write_splat(InstancedScene(floor, (Template.of(own, poses, offsets),)), tmp_path / "a.instgs")
    convert(tmp_path / "a.instgs", tmp_path / "a.html", "--up", "z")
    assert [len(part["instances"]) for part in content_of(tmp_path / "a.html")["parts"]] == [3, 1]

    posed = read_posed_scene(tmp_path / "a.instgs", UP)
    first = posed.first_view()
    with opened(browser, tmp_path / "a.html", PHONE) as (page, shows):
        shows(posed, first, decibels=35)
        touch = page.context.new_cdp_session(page)
        for kind, reach in (("touchStart", 80), ("touchMove", 100), ("touchEnd", 100)):
            fingers = [{"x": 195 + side * reach, "y": 250, "id": side + 1} for side in (-1, 1)]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers * (kind != "touchEnd")})
        shows(posed, replace(first, eye=first.pivot + 0.8 * (first.eye - first.pivot)), decibels=27)
        boxes = [button.bounding_box() for button in page.locator("nav button:visible").all()]
        assert all(box["x"] >= 0 and box["x"] + box["width"] <= 390 and box["height"] >= 44 for box in boxes)


def test_a_page_is_small_and_holds_neither_a_place_nor_a_path(run, tmp_path):
    convert(run, tmp_path / "a.html")
    convert(run, tmp_path / "a.sog")
    assert (tmp_path / "a.html").stat().st_size < 4 / 3 * (tmp_path / "a.sog").stat().st_size + 3e6
    assert "secret place" not in (tmp_path / "a.html").read_text()
    assert "PlayCanvas Ltd" in (tmp_path / "a.html").read_text()
    content = content_of(tmp_path / "a.html")
    meta = json.loads(zipfile.ZipFile(io.BytesIO(base64.b64decode(content["parts"][0]["sog"]))).read("meta.json"))
    assert set(meta) == {"version", "asset", "count", "means", "scales", "quats", "sh0", "shN"}
    assert np.abs([meta["means"]["mins"], meta["means"]["maxs"]]).max() < np.log(1000)
    assert np.abs([photo["eye"] for photo in content["photos"]]).max() < 100
    assert (content["first"]["pivot"], content["first"]["eye"][0]) == ([0, 0, 0], 0)


def test_a_build_without_the_library_says_so(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(library, "_folder", lambda: tmp_path)
    with pytest.raises(SystemExit, match="1"):
        convert(run, tmp_path / "a.html")
    assert "could not be fetched when ns-splat was built" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_the_build_takes_only_the_pinned_package(tmp_path, monkeypatch):
    (tmp_path / "other.tgz").write_bytes(b"another package")
    monkeypatch.setenv("NS_SPLAT_PLAYCANVAS", str(tmp_path / "other.tgz"))
    fetch = runpy.run_path(Path(__file__).parents[2] / "cmake/fetch_page_library.py")["fetch"]
    with pytest.raises(ValueError, match="pinned hash"):
        fetch(tmp_path / "library")
    assert not (tmp_path / "library").exists()
