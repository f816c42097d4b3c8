"""The reports and a run's last lines."""

import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from ns_splat.report import Bars, Picture, Report, Section, write_reports
from ns_splat.report.plan import plan
from ns_splat.scene.camera import Camera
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
    picture, bars = Picture(ODD, np.zeros((4, 4, 3), np.uint8), {ODD: (1, 2, 3)}), Bars(ODD, [(ODD, 0.0)])
    section = Section(ODD, ODD, [[ODD], [ODD]], [[picture]], [bars])
    account = Report({}, [section], [bars], [picture], [ODD], {"File": Path(ODD)}, {"Run": ODD})
    facts = {"capture": ODD, "error": ODD, "failures": [ODD], "notices": [ODD], "seconds": {"load": 0.0}}
    write_reports(tmp_path, facts, account)
    page = Page(tmp_path / "report.html")
    assert page.text.count(ODD) == 19 and "script" not in dict(page.tags)
    assert [(each["alt"], each["src"][:5]) for tag, each in page.tags if tag == "img"] == [(ODD, "data:")] * 2


def test_a_run_ends_with_its_gain_its_files_and_commands_that_work(splat_run, tmp_path, capsys):
    from ns_splat import cli

    folder = train(
        tmp_path / "my [b] runs", "reorg", "--splat", splat_run, "--max-num-iterations", 40, "--budget", "50%"
    )
    lines = capsys.readouterr().out.rpartition("\n\n")[2].splitlines()
    facts, page = report(folder), Page(folder / "report.html")
    gain = facts["scores"]["held_out"]["result"]["psnr"] - facts["scores"]["held_out"]["input"]["psnr"]
    (against,) = [line for line in lines if line.startswith(f"Against the input: {gain:+.2f} dB, 50% of the")]
    assert against in page.text and f"{facts['blending_depth_after']:.1f}" in page.text
    named = {name: rest.strip() for name, _, rest in (line.partition(":") for line in lines)}
    assert Path(named["Splat"]).is_file() and Path(named["Report"]).is_file()
    assert run(*shlex.split(named["Score"]), "--output-path", tmp_path / "eval.json") == 0
    cli.main(shlex.split(named["Compress"])[1:])
    assert (folder / "splat.sog").is_file()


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
