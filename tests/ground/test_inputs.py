"""What the reference is, and which collection it was trained on."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from ns_ground.inputs import _is_capture, _same
from ns_splat.files.captures import Capture, read_capture
from ns_splat.files.splats import write_splat
from ns_splat.scene.similarity import Similarity
from tests.files.splat_builders import random_splat
from tests.ground.test_files import write_model


@pytest.fixture
def capture(tmp_path):
    write_model(tmp_path / "site", 0)
    return read_capture(tmp_path / "site")


def test_a_copy_is_the_same_capture(capture, tmp_path):
    copy = read_capture(shutil.copytree(capture.path, tmp_path / "copy"))
    assert _same(capture, copy)
    assert _same(capture, copy.without([copy.shots[0].name]))


def test_other_poses_names_or_counts_make_another_capture(capture):
    first, *rest = capture.shots
    shifted = replace(first, camera=first.camera.transformed(Similarity(translation=np.full(3, 1e-3))))
    for shots in ([shifted, *rest], [replace(first, name="other.jpg"), *rest], rest):
        assert not _same(capture, replace(capture, shots=tuple(shots)))
    assert not _same(Capture(capture.path, (), None), capture)


def test_another_photo_at_the_same_pose_makes_another_capture(capture, tmp_path):
    copy = read_capture(shutil.copytree(capture.path, tmp_path / "copy"))
    shutil.copyfile(copy.shots[1].path, copy.shots[0].path)
    assert not _same(capture, copy)


@pytest.mark.parametrize("index", ["meta.json", "lod-meta.json"])
def test_a_sog_folder_is_a_splat_although_it_holds_pictures_and_json(capture, tmp_path, index):
    write_splat(random_splat(), tmp_path / "web" / index)
    assert not _is_capture(tmp_path / "web")
    assert not _is_capture(tmp_path / "web" / index)
    assert _is_capture(capture.path)
