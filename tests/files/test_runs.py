import json
import subprocess
import sys

import numpy as np
import pytest

from ns_splat.files.runs import load_splat
from ns_splat.files.splats import write_splat
from ns_splat.scene.gaussians import Gaussians
from tests.files.capture_builders import assert_refused

CONFIG = """!!python/object:ns_splat.host.config.SplatConfig
pipeline: !!python/object:ns_splat.host.config.PipelineConfig
  model: !!python/object:ns_splat.host.config.ModelConfig
    sh_degree: 3
"""
MEANS = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def run(tmp_path):
    folder = tmp_path / "splat" / "2027-01-01"
    folder.mkdir(parents=True)
    others = (np.ones(shape, np.float32) for shape in [(2, 3), (2, 4), (2,), (2, 3, 1)])
    write_splat(Gaussians(MEANS, *others), folder / "splat.ply")
    (folder / "config.yml").write_text(CONFIG)
    (folder / "report.json").write_text(json.dumps({"capture": str(tmp_path)}))
    return folder


def test_a_run_brings_its_capture_and_a_file_does_not(run, tmp_path):
    for path, capture in ((run, tmp_path), (run / "config.yml", tmp_path), (run / "splat.ply", None)):
        source = load_splat(path)
        assert np.array_equal(source.gaussians.means, MEANS)
        assert source.capture == capture and not source.foreign_split


@pytest.mark.parametrize("capture", [None, "/moved/away"])
def test_a_run_without_its_capture_is_still_a_splat(run, capture):
    (run / "report.json").write_text(json.dumps({"capture": capture}))
    source = load_splat(run)
    assert source.capture is None and len(source.gaussians) == 2


def test_a_foreign_split_is_handed_on(run):
    (run / "report.json").write_text(json.dumps({"foreign_split": True}))
    assert load_splat(run).foreign_split


def test_a_refused_or_unfinished_run_says_so(run):
    for name in ("splat.ply", "report.json"):
        (run / name).unlink()
        assert_refused(lambda: load_splat(run), run, "no splat.ply")


def test_an_export_folder_is_its_splat(run):
    for name in ("config.yml", "report.json"):
        (run / name).unlink()
    assert np.array_equal(load_splat(run).gaussians.means, MEANS)


def test_other_paths_are_refused(run, tmp_path):
    assert_refused(lambda: load_splat(run.parent), "name one", run)
    assert_refused(lambda: load_splat(tmp_path), tmp_path, "not a splat")
    assert_refused(lambda: load_splat(tmp_path / "gone/config.yml"), "gone", "no such")
    (tmp_path / "other.yml").write_text("a: 1")
    assert_refused(lambda: load_splat(tmp_path / "other.yml"), "other.yml", "not the config")


def test_reading_our_run_imports_nothing_heavy(run):
    script = (
        "import sys, pathlib; from ns_splat.files.runs import load_splat; load_splat(pathlib.Path(sys.argv[1]));"
        "print({'torch', 'nerfstudio', 'cv2', 'pycolmap'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, run], text=True).strip() == "set()"
