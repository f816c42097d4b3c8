"""What holds for every format, and what is particular to the compact ones."""

import gzip
import json
import struct
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.splats import SpzOptions, check_output, read_splat, write_splat
from ns_splat.files.splats.codebooks import palette
from ns_splat.scene.similarity import Similarity
from tests.files.splat_builders import PRECISION, assert_same, assert_sound, errors, random_splat

SPLAT = random_splat()
SURVEY = np.array([609_420.0, 5_678_600.0, 260.0])
every_format = pytest.mark.parametrize("suffix", PRECISION)


def round_trip(splat, path, *options):
    write_splat(splat, path, *options)
    result = read_splat(path, *options)
    assert_sound(result)
    return result


@every_format
@pytest.mark.parametrize(("count", "degree"), [(1, 3), (2, 0), (255, 1), (256, 2), (257, 3), (1000, 0)])
def test_round_trip(tmp_path, suffix, count, degree):
    splat = random_splat(count, degree, seed=count)
    assert_same(round_trip(splat, tmp_path / f"a.{suffix}"), splat, PRECISION[suffix])
    assert_same(splat, random_splat(count, degree, seed=count))


@every_format
def test_round_trip_over_several_blocks(tmp_path, suffix):
    splat = random_splat(35**3, 1)
    splat.means[...] = np.random.default_rng(0).permutation(np.indices((35, 35, 35)).reshape(3, -1).T) / 9 - 2
    splat.sh[:, :, 1:] = splat.sh[np.arange(len(splat)) % 200, :, 1:]
    assert_same(round_trip(splat, tmp_path / f"a.{suffix}"), splat, PRECISION[suffix])


@every_format
def test_extreme_values_are_kept(tmp_path, suffix):
    splat = random_splat()
    splat.logit_opacities[:2] = np.inf, -np.inf
    splat.log_scales[2] = -np.inf
    splat.wxyz[3:7] = [[0, 0, 0, -1], [-1, 1, 0, 0], [1, -1, 1, -1], [0, 0, -1, 1]]
    splat.means[-1] = np.nan
    result = round_trip(splat, tmp_path / f"a.{suffix}")
    position, _, rotation, opacity, *_ = errors(result, splat[:-1])
    assert position < 0.004 and rotation < 0.03 and opacity < 0.002
    assert result.log_scales.min() <= -10


@pytest.mark.parametrize("suffix", sorted(PRECISION.keys() - {"splat"}))
def test_antialiasing_is_written_back(tmp_path, suffix):
    for mode in (False, True):
        assert round_trip(replace(SPLAT, antialiased=mode), tmp_path / f"a.{suffix}").antialiased is mode


@every_format
def test_an_origin_is_never_lost(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    near, far = replace(SPLAT, origin=np.array([500.0, 0, 0])), replace(SPLAT, origin=SURVEY)
    assert errors(round_trip(near, path), near)[0] < 0.004
    if suffix in ("splat", "spz"):
        before = path.read_bytes()
        with pytest.raises(InputError, match="--recentre"):
            write_splat(far, path)
        assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
    else:
        assert_same(round_trip(far, path), far, PRECISION[suffix])


def test_tensors_are_written(tmp_path):
    tensors = SPLAT.to("cpu").map(lambda tensor: tensor.clone().requires_grad_())
    assert_same(round_trip(tensors, tmp_path / "a.ply"), SPLAT)


@pytest.mark.parametrize("version", [2, 3, 4])
def test_spz_versions(tmp_path, version):
    precision = list(PRECISION["spz"])
    precision[2] = 0.25 if version == 2 else precision[2]  # Version 2 derives w, badly where it is near 0.
    assert_same(round_trip(SPLAT, tmp_path / "a.spz", SpzOptions(version=version)), SPLAT, precision)
    content = (tmp_path / "a.spz").read_bytes()
    assert (content if version == 4 else gzip.decompress(content))[:5] == b"NGSP" + bytes([version])


def test_spz_axes(tmp_path):
    path, turned = tmp_path / "a.spz", SPLAT.transformed(Similarity(np.diag([1.0, -1, -1])))
    assert_same(round_trip(SPLAT, path, SpzOptions(axes="rub")), SPLAT, PRECISION["spz"])
    assert_same(read_splat(path), turned, PRECISION["spz"])
    content = bytearray(gzip.decompress(path.read_bytes()))
    content[14] |= 2
    path.write_bytes(gzip.compress(content + struct.pack("<III", 0xADBE0003, 4, 4)))
    assert_same(read_splat(path), SPLAT, PRECISION["spz"])


def test_spz_range(tmp_path):
    splat = random_splat()
    splat.means[0] = 2047.9999, -2047.9999, 0
    assert_same(round_trip(splat, tmp_path / "a.spz"), splat, PRECISION["spz"])
    splat.means[0, 0] = 2048
    with pytest.raises(InputError, match="2048"):
        write_splat(splat, tmp_path / "a.spz")
    small = SPLAT.transformed(Similarity(scale=0.01))
    assert errors(round_trip(small, tmp_path / "a.spz"), small)[0] < 2e-5
    with pytest.raises(InputError, match="too small"):
        write_splat(SPLAT.transformed(Similarity(scale=1e-4)), tmp_path / "a.spz")


def test_sog_as_a_folder(tmp_path):
    write_splat(SPLAT, tmp_path / "a.sog")
    zipfile.ZipFile(tmp_path / "a.sog").extractall(tmp_path / "unzipped")
    write_splat(SPLAT, tmp_path / "written" / "meta.json")
    for name in ("unzipped", "written", "written/meta.json"):
        assert_same(read_splat(tmp_path / name), read_splat(tmp_path / "a.sog"))
    with pytest.raises(InputError, match="new or empty"):
        check_output(tmp_path / "meta.json")


def test_an_outlier_takes_few_of_sogs_levels(tmp_path):
    splat = random_splat(1000, 0)
    splat.sh[0], splat.log_scales[0] = 1e6, 30
    result = round_trip(splat, tmp_path / "a.sog")
    _, scale, _, _, colour, _ = errors(result[result.log_scales[:, 0] < 0], splat[1:])
    assert scale < 0.025 and colour < 0.02


def test_the_palette_is_better_than_chance():
    sh = random_splat(4000, 1).sh
    entries, labels = palette(sh)
    assert len(entries) <= 2048
    assert np.mean((entries[labels] - sh[:, :, 1:]) ** 2) < 0.15 * sh[:, :, 1:].var()


def test_gltf_nodes_place_their_splats_at_the_highest_degree(tmp_path):
    path = tmp_path / "a.gltf"
    write_splat(SPLAT, path)
    document = json.loads(path.read_text())
    full = document["meshes"][0]["primitives"][0]
    plain = {name: index for name, index in full["attributes"].items() if "DEGREE" not in name or "DEGREE_0" in name}
    document["meshes"].append({"primitives": [full | {"attributes": plain}]})
    turn = Rotation.from_euler("z", 40, degrees=True)  # About z, which glTF's axes share with the PLY's.
    parent = {"mesh": 1, "translation": [10, 0, 0], "children": [1]}
    document["nodes"] = [parent, {"mesh": 0, "rotation": turn.as_quat().tolist(), "scale": [2, 2, 2]}]
    path.write_text(json.dumps(document))
    result, shift = read_splat(path), np.array([-10.0, 0, 0])
    first = SPLAT.with_sh_degree(0).with_sh_degree(3).transformed(Similarity(translation=shift))
    assert_same(result[:300], first, [1e-5] * 6)
    assert_same(result[300:], SPLAT.transformed(Similarity(turn.as_matrix(), shift, 2)), [1e-5] * 6)


def test_gltf_buffers_stay_in_their_folder(tmp_path):
    write_splat(SPLAT, tmp_path / "a.glb")
    content = (tmp_path / "a.glb").read_bytes()
    end = 20 + int.from_bytes(content[12:16], "little")
    document = json.loads(content[20:end])
    document["buffers"][0]["uri"] = "a%20b.bin"
    (tmp_path / "a b.bin").write_bytes(content[end + 8 :])
    (tmp_path / "a.gltf").write_text(json.dumps(document))
    assert_same(read_splat(tmp_path / "a.gltf"), SPLAT, PRECISION["glb"])
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/a.gltf").write_text(json.dumps(document).replace("a%20b", "../a%20b"))
    with pytest.raises(InputError, match="own folder"):
        read_splat(tmp_path / "inner/a.gltf")


def test_gltf_linear_colours_become_srgb(tmp_path):
    path = tmp_path / "a.gltf"
    write_splat(replace(SPLAT, sh=np.zeros((300, 3, 1), "f4")), path)
    path.write_text(path.read_text().replace("srgb_rec709", "lin_rec709"))
    assert np.allclose(0.5 + 0.2820948 * read_splat(path).sh, 0.7354, atol=1e-4)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_other_tools_files_open_or_say_what_is_unsupported(data):
    refused = {}
    files = [*data.glob("splats/*"), *data.glob("fixtures/*/*")]
    for path in (path for path in files if path.suffix not in (".txt", ".md")):
        try:
            assert_sound(read_splat(path))
        except InputError as error:
            refused[path.name] = str(error)
    causes = {"khr_extensible_fallback.gltf": "kernel", "minimal.ksplat": "format .ksplat", "test_garden.npz": "format"}
    assert refused.keys() == causes.keys()
    assert all(cause in refused[name] for name, cause in causes.items())
