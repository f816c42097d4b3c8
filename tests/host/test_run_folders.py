"""A run owns its folder, is whole wherever it lies, and overwrites nothing unasked."""

import json
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import ns_reorg
import ns_splat
from ns_splat.errors import InputError
from ns_splat.files.runs import load_splat
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.job.checkpoints import find_checkpoint, read_checkpoint
from tests.host.conftest import report, run, train
from tests.host.test_faults import after_step, contents


@pytest.fixture
def short(capture, tmp_path):
    return {"data": capture, "output_dir": tmp_path, "max_num_iterations": 8, "budget": 400}


def evaluated(folder, tmp_path):
    assert run("ns-eval", "--load-config", folder / "config.yml", "--output-path", tmp_path / "eval.json") == 0
    return json.loads((tmp_path / "eval.json").read_text())["results"]


def export(folder, to):
    return run("ns-export", "gaussian-splat", "--load-config", folder / "config.yml", "--output-dir", to)


def test_runs_of_the_same_second_get_a_folder_each(short):
    with mock.patch("ns_splat.job.store.time", strftime=lambda _: "noon"):
        first = ns_splat.run(**short)
        second = ns_splat.run(**short | {"budget": 500})
    assert [(each.folder.name, report(each.folder)["gaussians"]) for each in (first, second)] == [
        ("noon", 400),
        ("noon_2", 500),
    ]


def test_a_folder_that_a_live_run_holds_is_refused_and_left_alone(short, tmp_path):
    def start_another(_):
        before = contents(tmp_path)
        with pytest.raises(InputError, match="another run is using it"):
            ns_splat.run(**short | {"budget": 500}, timestamp="t")
        assert contents(tmp_path) == before

    with after_step(3, attempt := mock.Mock(side_effect=start_another)):
        result = ns_splat.run(**short, timestamp="t")
    assert attempt.called and len(read_splat(result.folder / "splat.ply")) == 400


def test_a_copied_a_replaced_and_a_moved_run_each_open_themselves(short, tmp_path):
    first = ns_splat.run(**short, timestamp="t")
    backup = shutil.copytree(first.folder, tmp_path / "backup")
    second = ns_splat.run(**short | {"budget": 500}, timestamp="t")
    assert evaluated(backup, tmp_path)["psnr"] == pytest.approx(first.psnr)
    assert evaluated(second.folder / "replaced/1", tmp_path)["psnr"] == pytest.approx(first.psnr)
    moved = second.folder.rename(tmp_path / "moved")
    assert evaluated(moved, tmp_path)["psnr"] == pytest.approx(second.psnr) != first.psnr


def test_a_run_that_moves_together_with_its_capture_finds_it(short, tmp_path):
    capture = shutil.copytree(short["data"], tmp_path / "project/photos")
    first = ns_splat.run(**short | {"data": capture, "output_dir": tmp_path / "project"}, timestamp="t")
    project = (tmp_path / "project").rename(tmp_path / "moved")
    folder = project / "photos/splat/t"
    assert evaluated(folder, tmp_path)["psnr"] == pytest.approx(first.psnr)
    assert load_splat(folder).capture == project / "photos"
    assert ns_splat.run(load_dir=folder, max_num_iterations=9, output_dir=tmp_path).report["steps"] == 9


def test_a_run_outlives_the_input_run_that_held_its_photos(splat_run, capture, tmp_path):
    first = shutil.copytree(splat_run, tmp_path / "first")
    shutil.copytree(capture, first / "capture")
    (first / "report.json").write_text(json.dumps(report(first) | {"splat_capture": "capture"}))
    second = ns_reorg.run(splat=first, max_num_iterations=2, output_dir=tmp_path)
    shutil.rmtree(first)
    assert evaluated(second.folder, tmp_path)["psnr"] == pytest.approx(second.psnr)


def test_a_photo_that_the_check_left_out_stays_out(splat_run, capture, tmp_path):
    options = {"max_num_iterations": 2, "output_dir": tmp_path}
    with mock.patch("ns_splat.job.views.checked", side_effect=lambda given: given.without(["03.png"])) as check:
        first = ns_reorg.run(splat=splat_run / "splat.ply", data=capture, **options)
        second = ns_reorg.run(splat=first.folder, **options)
    assert check.call_count == 1
    for each in (first, second):
        assert each.report["left_out_photos"] == ["03.png"]
        assert "03.png" not in read_checkpoint(find_checkpoint(each.folder, None))["poses"]


def test_no_command_replaces_a_file_of_a_run(short, splat_run, tmp_path, capsys):
    before = contents(splat_run)
    assert export(splat_run, splat_run) == 1
    assert run("ns-eval", "--load-config", splat_run / "config.yml", "--output-path", splat_run / "report.json") == 1
    assert capsys.readouterr().err.count("belongs to the run") == 2
    with pytest.raises(InputError, match="belongs to the run"):
        ns_splat.run(**short, output=splat_run / "splat.ply")
    assert contents(splat_run) == before


def test_another_file_is_replaced_with_a_line_that_says_so(short, tmp_path, capsys):
    (tmp_path / "copy.ply").write_text("earlier")
    ns_splat.run(**short, output=tmp_path / "copy.ply")
    assert f"Replaced the earlier {tmp_path / 'copy.ply'}" in capsys.readouterr().out


def test_an_export_keeps_the_origin_and_the_antialiased_mode(splat_run, tmp_path):
    from nerfstudio.scripts.exporter import ExportGaussianSplat

    writer = ExportGaussianSplat.write_ply
    far = replace(read_splat(splat_run / "splat.ply"), origin=np.array([4.5e5, 5.4e6, 300.0]), antialiased=True)
    write_splat(far, tmp_path / "far.ply")
    options = {"budget": "1GB", "output": tmp_path / "a.ply", "output_dir": tmp_path}
    assert export(ns_reorg.run(splat=tmp_path / "far.ply", **options).folder, tmp_path / "export") == 0
    exported = read_splat(tmp_path / "export/splat.ply")
    assert exported.antialiased and np.array_equal(exported.origin, far.origin)
    assert ExportGaussianSplat.write_ply is writer


def test_resuming_a_copy_leaves_the_output_of_the_original(splat_run, tmp_path):
    output = tmp_path / "web.ply"
    first = ns_reorg.run(splat=splat_run, budget="99kB", output=output, max_num_iterations=10, output_dir=tmp_path)
    written = output.read_bytes()
    copy = shutil.copytree(first.folder, tmp_path / "copy")
    resumed = train(tmp_path / "b", "reorg", "--load-dir", copy, "--max-num-iterations", 20)
    assert output.read_bytes() == written
    assert 90_000 < (resumed / "output/web.ply").stat().st_size <= 99_000


@pytest.mark.parametrize("index", ["meta.json", "lod-meta.json"])
def test_a_resumed_run_writes_the_sog_folder_that_the_first_did_not_reach(short, tmp_path, index):
    output = tmp_path / "web" / index
    with after_step(3, mock.Mock(side_effect=KeyboardInterrupt)), pytest.raises(KeyboardInterrupt):
        ns_splat.run(**short, output=output, experiment_name="e", timestamp="t")
    resumed = ns_splat.run(load_dir=tmp_path / "e/splat/t", output_dir=tmp_path)
    assert len(read_splat(output)) == len(resumed.gaussians)
    assert not (resumed.folder / "output").exists()

    written = contents(output.parent)
    longer = ns_splat.run(load_dir=resumed.folder, output_dir=tmp_path, max_num_iterations=10)
    assert contents(output.parent) == written
    assert len(read_splat(longer.folder / "output" / index)) == len(longer.gaussians)


def test_the_split_is_kept_by_name_when_a_photo_is_removed(short, tmp_path, capsys):
    capture = shutil.copytree(short["data"], tmp_path / "capture")
    first = ns_splat.run(**short | {"data": capture})
    (capture / "images/01.png").unlink()
    assert evaluated(first.folder, tmp_path)["psnr"] == pytest.approx(first.psnr)

    (capture / "images/00.png").unlink()
    evaluated(first.folder, tmp_path)
    assert "no longer has these held-out photos: 00.png" in capsys.readouterr().out
    with mock.patch("ns_splat.training.framing._MIN_AGREEMENT", -1):  # Eight steps leave no detail to recognise.
        second = ns_reorg.run(splat=first.folder, max_num_iterations=2, output_dir=tmp_path)
    assert second.report["held_out_photos"] == ["08.png", "16.png"] and not second.report["foreign_split"]


def test_beside_a_bare_splat_nothing_is_held_out_unless_asked(splat_run, capture, tmp_path):
    options = {"splat": splat_run / "splat.ply", "data": capture, "max_num_iterations": 2, "output_dir": tmp_path}
    result = ns_reorg.run(**options)
    assert result.psnr is None and result.report["held_out_photos"] == []
    figures = evaluated(result.folder, tmp_path)
    assert "psnr" not in figures and figures["training_psnr"] > 25
    asked = ns_reorg.run(**options, holdout=8)
    assert len(asked.report["held_out_photos"]) == 3 and asked.report["foreign_split"]
