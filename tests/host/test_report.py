"""The reports and a run's last lines."""

import io
import shlex
from contextlib import redirect_stdout
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from ns_splat import cli
from ns_splat.report import Bars, Picture, Report, Section, Wipe, write_reports
from ns_splat.report.plan import plan
from ns_splat.report.views import compared_views, off_the_path
from ns_splat.scene.camera import Camera
from tests.host.browsing import browser  # noqa: F401
from tests.host.conftest import report, run, train

ODD = '"><script>alert(1)</script> {{ 7 * 7 }} $x$ [b]'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_users_text_stays_text_wherever_it_stands(tmp_path):
    def page_with(text):
        picture = Picture(text, np.zeros((4, 4, 3), np.uint8), {text: (1, 2, 3)})
        bars = Bars(text, [(text, 0.0)])
        wipes = [Wipe(text, picture, picture), Wipe(text, picture, picture, picture)]
        section = Section(text, text, [[text], [text]], [wipes], [bars])
        files = {text: tmp_path / text.replace("/", ""), "Other": Path("/") / text}
        told = Report({}, [section], [bars], [picture], [text], files, {text: text}, [text], outcome=text)
        write_reports(tmp_path, {"method": "splat", "capture": text, "notices": [text], "seconds": {text: 0.0}}, told)
        return Page(tmp_path / "report.html")

    odd = page_with(ODD)
    plain = page_with("PLAIN")
    assert [(tag, list(names)) for tag, names in odd.tags] == [(tag, list(names)) for tag, names in plain.tags]
    assert odd.text.count("{{ 7 * 7 }}") == plain.text.count("PLAIN") > 25


@pytest.fixture(scope="module")
def ended(splat_run, tmp_path_factory):
    """A run of reorg in a folder whose name needs quoting, and its last lines."""
    folder = tmp_path_factory.mktemp("report") / "my [b] runs"
    flags = ["--splat", splat_run, "--max-num-iterations", 40, "--budget", "50%"]
    with redirect_stdout(io.StringIO()) as terminal:
        folder = train(folder, "reorg", *flags)
    return folder, terminal.getvalue().rpartition("\n\n")[2].splitlines()


def test_a_run_ends_with_its_gain_its_files_and_commands_that_work(ended, tmp_path):
    folder, lines = ended
    scores = report(folder)["scores"]["held_out"]
    assert f"{abs(scores['result']['psnr'] - scores['input']['psnr']):.2f} dB" in lines[0] and "50%" in lines[0]
    named = {name: rest.strip() for name, _, rest in (line.partition(":") for line in lines)}
    assert Path(named["Splat"]).is_file() and Path(named["Report"]).is_file()
    assert run(*shlex.split(named["Score"]), "--output-path", tmp_path / "eval.json") == 0
    for label, name in (("Compress", "splat.sog"), ("Share", "page.html")):
        cli.main(shlex.split(named[label])[1:])
        assert (folder / name).is_file()


@pytest.mark.parametrize("width", [1200, 390])
def test_a_report_opens_with_the_result_and_its_pictures_wipe_and_zoom(browser, ended, tmp_path, width):  # noqa: F811
    folder, lines = ended
    with browser.new_page(viewport={"width": width, "height": 700}) as page:
        page.goto((folder / "report.html").as_uri())
        page.screenshot(path=tmp_path / "report.png", full_page=True)
        head = page.locator("header")
        assert head.locator("h1").inner_text() == lines[0] and head.bounding_box()["height"] < 650
        assert f"splat.ply, {(folder / 'splat.ply').stat().st_size / 1000:.1f} kB" in head.inner_text()
        assert head.locator(".command").count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert all(cell.bounding_box()["height"] < 60 for cell in page.locator("td").all())
        assert all(stage.bounding_box()["width"] > 300 for stage in page.locator(".stage").all())
        assert page.get_by_text("The worst of").is_visible() and page.get_by_text("Off the path").is_visible()

        stage = page.locator(".stage").first
        stage.get_by_label("Left side").select_option("Photo")
        assert stage.locator(".left img:visible").get_attribute("alt") == "Photo"
        stage.get_by_role("slider").drag_to(stage, target_position={"x": stage.bounding_box()["width"] / 5, "y": 99})
        assert stage.get_by_role("slider").get_attribute("aria-valuenow") == "20"
        stage.get_by_role("button", name="Zoom").click()
        assert stage.locator("img").first.bounding_box()["width"] == pytest.approx(2 * stage.bounding_box()["width"])


def test_the_worst_view_is_the_worst_and_the_last_is_off_the_path(trained):
    splat, photos, _ = trained
    photos = [replace(photo, rgb=255 - photo.rgb) if index == 4 else photo for index, photo in enumerate(photos)]
    cameras = [photo.camera for photo in photos]
    assert compared_views({"result": splat}, photos, cameras)[1].caption.endswith(photos[4].name)
    centre = off_the_path(splat, cameras[0], cameras)[1].centre
    assert min(np.linalg.norm(centre - camera.centre) for camera in cameras) > 0.5


def test_an_output_may_be_a_page(capture, tmp_path):
    train(tmp_path, "splat", "--data", capture, "--max-num-iterations", 2, "--output", tmp_path / "a.html")
    assert '"name": "03.png"' in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(("method", "flag"), [("graphreg", "--splats"), ("ground", "--collections")])
def test_an_early_refusal_lists_the_inputs_as_not_placed(method, flag, tmp_path):
    (entry,) = report(train(tmp_path, method, flag, tmp_path / "a", "--max-pixels", 0, code=1))["transforms"]
    assert (entry["source"], entry["accepted"], entry["world_from_source"]) == (str(tmp_path / "a"), False, None)


def test_an_early_refusal_of_instgs_has_its_keys(tmp_path):
    facts = report(train(tmp_path, "instgs", "--template-share", 0, code=1))
    assert (facts["templates"], facts["bytes_before"], facts["bytes_after"]) == ([], 0, 0)


@pytest.mark.parametrize("up", [1.0, -1.0])
def test_a_plan_is_seen_from_above_and_not_in_a_mirror(up):
    floor = np.random.default_rng(0).random((500, 3)) * [4, 2, 0] + 1e6
    corners = 1e6 + np.array([[1.0, 0.5, 0], [3, 0.5, 0], [2, 1.5, 0]])  # Counter-clockwise about z.
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    cameras = [Camera.looking_at(eye, eye + np.eye(3)[0], [0, 0, 1], 1.0, 1, 1) for eye in corners]
    picture = plan(np.array([0, 0, up]), [(floor, (90, 90, 90))], list(zip(cameras, colours, strict=True)))
    a, b, c = (np.argwhere((picture == colour).all(axis=2)).mean(axis=0) for colour in colours)
    assert np.sign(np.linalg.det([b - a, c - a])) == up  # Rows and columns are a right-handed pair.
