"""What released versions stored still opens, and what a later one stores is refused."""

import json
import re
import shutil
import tarfile
import zipfile

import pytest
import torch

from ns_splat.errors import InputError
from ns_splat.files.run_folder import FORMAT
from ns_splat.files.runs import load_splat
from ns_splat.files.splats import read_scene, read_splat
from tests.files.splat_builders import PRECISION, assert_same
from tests.host.conftest import report, run, train
from tests.stored.archive import HERE, unpack

pytest.importorskip("nerfstudio")
ARCHIVES = sorted(HERE.glob("*.tar.xz"))
METHODS = ["splat", "reorg", "graphreg", "instgs", "ground"]


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def runs(request, tmp_path_factory):
    return unpack(request.param, tmp_path_factory.mktemp("stored") / "a: [b] 1") / "runs"


def evaluate(folder, tmp_path):
    return run("ns-eval", "--load-config", folder / "config.yml", "--output-path", tmp_path / "eval.json")


def training_psnr(folder):
    return report(folder)["scores"]["training"]["result"]["psnr"]


@pytest.mark.parametrize("method", METHODS)
def test_a_finished_run_scores_as_it_did(runs, method, tmp_path):
    folder = runs / method / "finished"
    assert evaluate(folder, tmp_path) == 0
    found, stated = json.loads((tmp_path / "eval.json").read_text())["results"], report(folder)
    assert found["gaussians"] == stated["gaussians"] == len(load_splat(folder).gaussians)
    if method == "ground":
        assert found["collections_placed"] == 2
    else:
        key, photos = ("psnr", "held_out") if "held_out" in stated["scores"] else ("training_psnr", "training")
        assert found[key] == pytest.approx(stated["scores"][photos]["result"]["psnr"], abs=0.01)
    captures = {"graphreg": folder / "views", "ground": runs.parent / "front" if "format" in stated else None}
    assert load_splat(folder).capture == captures.get(method, runs.parent / "capture")


@pytest.mark.parametrize("method", METHODS)
def test_a_run_that_was_cut_off_resumes_to_its_result(runs, method, tmp_path):
    resumed, whole = train(tmp_path, method, "--load-dir", runs / method / "cut-off"), runs / method / "finished"
    assert report(resumed)["steps"] == report(whole)["steps"] and report(resumed)["format"] == FORMAT
    if method == "ground":
        ours, theirs = ([each["world_from_source"] for each in report(one)["transforms"]] for one in (resumed, whole))
        assert torch.allclose(torch.tensor(ours), torch.tensor(theirs), atol=1e-3)
    else:
        assert training_psnr(resumed) > training_psnr(whole) - 0.5  # Later versions may train better.


def test_a_moved_run_opens_with_its_own_views_and_its_panel(runs, tmp_path):
    from nerfstudio.utils.eval_utils import eval_setup

    for method in ("graphreg", "reorg"):
        moved = shutil.copytree(runs / method / "finished", tmp_path / method)
        _, pipeline, checkpoint, _ = eval_setup(moved / "config.yml")
        assert checkpoint.is_relative_to(moved) and pipeline.model.panel.title
        assert pipeline.datamanager.views.path == (moved / "views" if method == "graphreg" else runs.parent / "capture")


def test_a_finished_run_trains_further(runs, tmp_path):
    whole = runs / "splat/finished"
    assert training_psnr(train(tmp_path, "splat", "--load-dir", whole, "--max-num-iterations", 80)) > training_psnr(
        whole
    )


def test_an_instanced_file_expands_to_its_splat(runs):
    scene = read_scene(runs / "instgs/finished/scene.instgs")
    assert [len(template.placements) for template in scene.templates] == [2]
    with zipfile.ZipFile(runs / "instgs/finished/scene.instgs") as file:
        precision = [1e-5] * 6 if json.loads(file.read("index.json"))["version"] == 1 else PRECISION["sog"]
    assert_same(scene.expanded(), read_splat(runs / "instgs/finished/splat.ply"), precision)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_the_samples_name_no_real_folder(archive):
    with tarfile.open(archive) as file:
        content = b"".join(file.extractfile(member).read() for member in file if member.isfile())
    assert b"/STORED" in content
    assert not any(name in content for name in (b"/tmp", b"- tmp", b"/home", b"/Users", b"/var/"))


def test_a_later_format_is_refused_by_every_reader(runs, tmp_path, capsys):
    later, message = shutil.copytree(runs / "instgs/finished", tmp_path / "later"), "a later version of ns-splat"
    (later / "report.json").write_text(json.dumps(report(later) | {"format": FORMAT + 1}))
    with pytest.raises(InputError, match=message):
        load_splat(later)

    unstated = re.sub(r"^format: \d+\n", "", (later / "config.yml").read_text(), flags=re.MULTILINE)
    (later / "config.yml").write_text(f"{unstated}format: {FORMAT + 1}\n")
    assert evaluate(later, tmp_path) == 1 and message in capsys.readouterr().err
    (later / "report.json").unlink()
    with pytest.raises(InputError, match=message):
        load_splat(later)

    torch.save({"pipeline": {"format": FORMAT + 1}}, later / "nerfstudio_models/step-000000999.ckpt")
    assert message in report(train(tmp_path, "instgs", "--load-dir", later, code=1))["error"]

    with zipfile.ZipFile(later / "scene.instgs", "w") as file:
        file.writestr("index.json", json.dumps({"format": "instgs", "version": 99}))
    with pytest.raises(InputError, match="version 99"):
        read_scene(later / "scene.instgs")
