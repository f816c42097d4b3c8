"""The README's commands, run on generated input. scripts/check-install runs this on each kind of install."""

import shutil

from ns_graphreg.parts import Part
from ns_splat import cli
from ns_splat.files.splats import read_splat
from ns_splat.scene.similarity import Similarity
from tests import scenes
from tests.graphreg import yard
from tests.ground.rooms import Room, any_frame, is_accurate
from tests.host.conftest import report, run, train
from tests.instgs import toys
from tests.test_docs import ROOT, commands

# Added to each method's command, to keep it short.
QUICK = {
    "splat": "--max-num-iterations 500 --budget 2500",
    "reorg": "--max-num-iterations 60",
    "graphreg": "--max-num-iterations 20 --ablation.nodes keypoints",
    "instgs": "--max-num-iterations 200 --masks masks",
    "ground": "--max-num-iterations 2 --search gdls",
}


def write_inputs(folder):
    scenes.write_capture(folder / "PHOTOS", *toys.generated())
    (folder / "masks").mkdir()
    for mask in toys.write_masks(folder / "masks").glob("*.png"):
        if int(mask.stem) % 3 != 1:
            mask.unlink()
    yard.write_run(folder / "RUN_A", yard.part(-3, 1.5, 0, photos=5))
    yard.write_run(folder / "RUN_B", yard.part(-1.5, 3, 1, yard.frame(7), photos=5))
    yard.write_run(folder / "SITE", Part(Room().splat().to("cpu"), Room().views()))
    Room().write(folder / "front", Room().walk(20), any_frame(1))
    Room().write(folder / "back", Room().walk(190), any_frame(2))


def test_every_method_gives_its_result(tmp_path, monkeypatch):
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ns_splat.host.pipeline.load_lpips", lambda _: None)  # It would download AlexNet.
    reports = {}
    for name, *words in commands(ROOT / "README.md"):
        if name == "ns-train":
            folder = train(tmp_path, *words, *QUICK[words[0]].split())
            reports[words[0]] = report(folder)
            assert len(read_splat(folder / "splat.ply")) == reports[words[0]]["gaussians"]
            if words[0] == "splat":
                shutil.copytree(folder, "RUN")
        elif name == "ns-splat":
            cli.main(words)
        elif name.startswith("ns-"):
            assert run(name, *words) == 0

    assert reports.keys() == QUICK.keys()
    assert reports["splat"]["scores"]["held_out"]["result"]["psnr"] > 25
    assert len(read_splat(tmp_path / "scene.sog")) == reports["splat"]["gaussians"]
    assert [len(template["instances"]) for template in reports["instgs"]["templates"]] == [4]
    placed = [*reports["graphreg"]["transforms"][1:], *reports["ground"]["transforms"]]
    for entry, true in zip(placed, (yard.frame(7), any_frame(1), any_frame(2)), strict=True):
        assert is_accurate(Similarity.from_matrix(entry["world_from_source"]), true)
