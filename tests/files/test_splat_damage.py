"""Truncated, altered and oversized files end in one clear line."""

import gzip
import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

from ns_splat.errors import InputError
from ns_splat.files.splats import SpzOptions, read_splat, write_splat
from tests.files.splat_builders import PRECISION, assert_sound, columns_of, random_splat, save_ply

pytestmark = pytest.mark.filterwarnings("error")
SPLAT = random_splat(20, 1)


@pytest.fixture(params=[*PRECISION, "v4.spz", "raw.spz", "text.ply", "folder/meta.json", "folder/quats.webp"])
def files(request, tmp_path):
    """What to read, and the file to damage."""
    name = request.param
    if name.startswith("folder"):
        write_splat(SPLAT, tmp_path / "folder/meta.json")
        return tmp_path / "folder", tmp_path / name
    path = tmp_path / f"a.{name}"
    write_splat(SPLAT, path, SpzOptions(version=4 if name == "v4.spz" else 3))
    if name == "raw.spz":
        path.write_bytes(gzip.decompress(path.read_bytes()))
    if name == "text.ply":
        save_ply(path, columns_of(SPLAT), text=True)
    return path, path


def assert_clear(error, path):
    assert str(error).startswith(f"{path}: ") and "\n" not in str(error)


def test_truncation_is_an_error(files):
    path, file = files
    content = file.read_bytes()
    # A cut at the end of a .splat row, or within the last number of a text, leaves a valid file.
    last = len(content) - (30 if "text" in file.name else 2)
    for length in [0, 1, 3, last, *np.random.default_rng(0).integers(last, size=40)]:
        file.write_bytes(content[: length | 1 if length else 0])
        with pytest.raises(InputError) as error:
            read_splat(path)
        assert_clear(error.value, path)


def test_altered_bytes_give_an_error_or_a_sound_splat(files):
    path, file = files
    content, rng = file.read_bytes(), np.random.default_rng(0)
    for trial in range(150):
        altered = bytearray(content)
        for place in rng.integers(min(len(content), [40, 1500, 10**6][trial % 3]), size=rng.integers(1, 3)):
            altered[place] = rng.choice(list(b"0123456789-")) if trial % 2 else rng.integers(256)
        file.write_bytes(altered)
        try:
            assert_sound(read_splat(path))
        except InputError as error:
            assert_clear(error, path)


@pytest.mark.parametrize("name", ["a.gltf", "folder/meta.json"])
def test_altered_json_gives_an_error_or_a_sound_splat(tmp_path, name):
    path, rng = tmp_path / name, np.random.default_rng(0)
    write_splat(SPLAT, path)
    text, values = path.read_text(), [None, -1, 0, 2.5, 1e300, 10**30, True, "x", [], [1], {}]
    for _ in range(300):
        document = node = json.loads(text)
        while True:
            key = list(node if isinstance(node, dict) else range(len(node)))[rng.integers(len(node))]
            if not isinstance(node[key], dict | list) or rng.random() < 0.15:
                break
            node = node[key]
        node[key] = values[rng.integers(len(values))]
        path.write_text(json.dumps(document))
        try:
            assert_sound(read_splat(path))
        except InputError as error:
            assert_clear(error, path)


@pytest.mark.parametrize("suffix", ["ply", "compressed.ply", "spz", "sog", "gltf"])
@pytest.mark.parametrize("count", [50_000_000, 4_000_000_000])
def test_a_false_count_is_refused_before_allocating(tmp_path, suffix, count):
    path = tmp_path / f"a.{suffix}"
    write_splat(SPLAT, path)
    content = path.read_bytes()
    if suffix == "spz":
        path.write_bytes(gzip.compress(b"NGSP" + struct.pack("<II", 3, count) + gzip.decompress(content)[12:]))
    elif suffix == "sog":
        zipfile.ZipFile(path).extractall(path := tmp_path / "folder")
        (path / "meta.json").write_text(json.dumps(json.loads((path / "meta.json").read_text()) | {"count": count}))
    else:
        content = content.replace(b"vertex 20", b"vertex %d" % count)
        path.write_bytes(content.replace(b'"count": 20', b'"count": %d' % count))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="limit" if count > 1e9 else "truncated|not fit the|fewer|not hold"):
            read_splat(path)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def test_unpacked_size_is_limited(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.sog", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("meta.json", b" " * 2**21)
    with pytest.raises(InputError, match="limit"):
        read_splat(tmp_path / "a.sog")


def test_pixels_are_limited(tmp_path):
    write_splat(SPLAT, tmp_path / "a/meta.json")
    content = bytearray((tmp_path / "a/quats.webp").read_bytes())
    assert content[12:16] == b"VP8L"
    content[21:25] = struct.pack("<I", 15_999 | 15_999 << 14)
    (tmp_path / "a/quats.webp").write_bytes(content)
    with pytest.raises(InputError, match="more pixels than the limit"):
        read_splat(tmp_path / "a")
