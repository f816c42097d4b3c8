import os
from dataclasses import make_dataclass, replace

import numpy as np
import pytest

from ns_splat.files.cache import cache_folder, cached
from ns_splat.vision.loading import fingerprint
from tests import scenes


@pytest.fixture
def misses(tmp_path, monkeypatch):
    """Whether the answer for these inputs had to be computed."""
    monkeypatch.setenv("NS_SPLAT_CACHE", str(tmp_path / "cache"))

    def miss(inputs, options=None):
        token = np.frombuffer(os.urandom(8), np.uint64)
        return cached("test", inputs, lambda: {"token": token}, options)["token"] == token

    return miss


def test_equal_inputs_hit_and_any_change_misses(misses):
    photo = scenes.generated()[0][0]
    rgb = photo.rgb.copy()
    rgb[30, 30, 1] ^= 1  # Where the array's repr has only dots.
    cameras = replace(photo.camera, fx=np.nextafter(photo.camera.fx, 0))
    inputs = [photo, replace(photo, rgb=rgb), replace(photo, camera=cameras), {"a": photo.rgb}, {"a": rgb}, {"b": rgb}]
    inputs += [rgb.reshape(-1), rgb.view(np.int8), [[1], 2], [[1, 2]], 1, 1.0, "1", None]
    assert all(misses(each) for each in inputs)
    assert not any(misses(each) for each in [*inputs, replace(photo, rgb=photo.rgb.copy())])


def test_a_stages_options_are_part_of_its_key(misses):
    views, steps = (make_dataclass("Options", [name], frozen=True) for name in ("views", "steps"))
    assert all(misses(1, options) for options in (views(4), views(5), steps(4)))
    assert not misses(1, views(4))


def test_another_version_computes_again(misses, monkeypatch):
    assert misses(1)
    monkeypatch.setattr("ns_splat.files.cache._version", lambda: "99")
    assert misses(1)


def test_what_only_names_its_content_is_no_key(misses, tmp_path):
    with pytest.raises(TypeError, match="Path"):
        misses([tmp_path])


def test_a_damaged_answer_is_computed_again_and_leftovers_go(misses):
    misses(1)
    (path,) = cache_folder().iterdir()
    path.write_bytes(path.read_bytes()[:100])
    (left := cache_folder() / ".partial-0.npz").touch()
    os.utime(left, (0, 0))
    assert misses(1) and not misses(1) and not left.exists()


def test_a_file_is_known_by_its_content(tmp_path):
    (file := tmp_path / "weights").write_bytes(b"one")
    before, times = fingerprint(str(tmp_path)), file.stat()
    (other := tmp_path / "other").write_bytes(b"two")
    os.utime(other, ns=(times.st_atime_ns, times.st_mtime_ns))
    other.replace(file)
    assert fingerprint(str(tmp_path)) != before
    file.write_bytes(b"one")
    assert fingerprint(str(tmp_path)) == before
