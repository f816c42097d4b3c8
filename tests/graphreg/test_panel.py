"""The panel in a real browser."""

import shlex

import numpy as np

from ns_splat.align.given import read_transforms
from ns_splat.align.score import errors
from ns_splat.report.plan import tint
from tests.graphreg import yard
from tests.host.browsing import browser, share_of, viewing  # noqa: F401
from tests.host.conftest import train


def is_blue(picture):
    return np.mean(picture[100:350, 150:450, 2] > 3 * picture[100:350, 150:450, 0] + 0.1) > 0.6


def test_tints_graphs_and_picking_point_pairs_after_a_refusal(browser, tmp_path, monkeypatch, capsys):  # noqa: F811
    """Both inputs have the same cameras, so a point of one lies at the same pixel as its twin in the other."""
    monkeypatch.setattr("ns_graphreg.matching.cliques.CliqueSearch.best", lambda *_: [])
    frame = yard.frame(3)
    parts = [yard.part(-2, 2, 0, pose, photos=2) for pose in (None, frame)]
    runs = [yard.write_run(tmp_path / name, part) for name, part in zip(["a <i>", "b {1}"], parts, strict=True)]
    flags = ["--budget", "70%", "--rigid", "True", "--ablation.nodes", "keypoints"]
    folder = train(tmp_path, "graphreg", "--splats", *runs, *flags, code=1)
    assert (
        shlex.join(map(str, ["--splats", *runs, "--start", folder / "start.json", *flags])) in capsys.readouterr().out
    )
    assert "<i>/" not in (page := (folder / "report.html").read_text()) and "a &lt;i&gt;" in page

    with viewing(browser, folder, tmp_path) as (user, model):
        assert not is_blue(user.sees(lambda picture: picture.mean() > 0.2))
        # A refusal has no matches.
        model.findings["pairs"][0]["matched"] = model.gaussians.means[::80].double()
        for box, colour in (("Scene graphs", tint(0)), ("Matched nodes", (255, 255, 255))):
            user.ticks(box)
            user.receives(lambda picture, colour=colour: share_of(picture, colour, 0.2) > 2e-3 and picture.mean() < 0.3)
            user.ticks(box)
        user.chooses("Show", "Tinted by source")
        user.sees(is_blue)
        for count, pixel in [(1, (200, 200)), (2, (210, 200)), (2, (400, 220)), (3, (290, 380))]:
            user.presses("Pick a point pair")
            for request in ("Click a point on the result", "Now click the same point"):
                user.reads(request)
                user.page.mouse.click(*pixel)
            user.reads(f"{count} of at least" if count < 3 else f"3 pairs are in {folder / 'start.json'}")
            if pixel == (210, 200):
                user.presses("Drop the last pair")
                user.reads("1 of at least")
    assert errors(read_transforms(folder / "start.json")["2"], frame, parts[1].probes, parts[1].size)["position"] < 0.02
