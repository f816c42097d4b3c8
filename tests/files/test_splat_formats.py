"""What holds for every format, and what is particular to the compact ones."""

import gzip
import json
import struct
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.splats import SpzOptions, check_output, read_splat, write_splat
from ns_splat.files.splats.codebooks import palette
from ns_splat.files.splats.gltf_buffers import Gltf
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


def test_spz_declares_its_axes_and_a_file_that_does_not_has_the_plys(tmp_path):
    path = tmp_path / "a.spz"
    for axes, number in (("ply", 6), ("rub", 4)):
        write_splat(SPLAT, path, SpzOptions(axes=axes))
        content = bytearray(gzip.decompress(path.read_bytes()))
        assert content[14] & 2 and content[-12:] == struct.pack("<III", 0xADBE0003, 4, number)
        assert_same(read_splat(path), SPLAT, PRECISION["spz"])
    content[14] = 0
    path.write_bytes(gzip.compress(content[:-12]))
    assert_same(read_splat(path, SpzOptions(axes="rub")), SPLAT, PRECISION["spz"])
    assert_same(read_splat(path), SPLAT.transformed(Similarity(np.diag([1.0, -1, -1]))), PRECISION["spz"])


def test_spz_range(tmp_path):
    splat = random_splat()
    for stray in (2047.9999, 2048):
        splat.means[0] = stray, -stray, 0
        assert_same(round_trip(splat, tmp_path / "a.spz"), splat, PRECISION["spz"])
    with pytest.raises(InputError, match="2048"):
        write_splat(SPLAT.transformed(Similarity(scale=1100)), tmp_path / "a.spz")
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


@pytest.mark.parametrize("factors", [[1, 2, 0.5], [-1, 1, 1], [3, -2, 1]])
def test_a_gltf_node_may_stretch_and_mirror(tmp_path, factors):
    def covariances(splat):
        axes = Rotation.from_quat(np.roll(splat.wxyz, -1, axis=1)).as_matrix() * np.exp(splat.log_scales)[:, None]
        return axes @ axes.transpose(0, 2, 1)

    path = tmp_path / "a.gltf"
    write_splat(SPLAT, path)
    turn = Rotation.from_euler("z", 40, degrees=True)
    node = {"mesh": 0, "scale": factors, "rotation": turn.as_quat().tolist()}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"nodes": [node]}))
    result = read_splat(path)
    matrix = turn.as_matrix() * factors
    np.testing.assert_allclose(result.means, SPLAT.means @ matrix.T, atol=1e-5)
    np.testing.assert_allclose(covariances(result), matrix @ covariances(SPLAT) @ matrix.T, atol=1e-6)
    if min(factors) > 0:
        np.testing.assert_allclose(result.sh, SPLAT.transformed(Similarity(turn.as_matrix())).sh, atol=1e-5)


def test_gltfs_fallback_colour_is_linear(tmp_path):
    write_splat(SPLAT.painted(np.tile(np.float32([0.5, 1, 0.2]), (300, 1))), tmp_path / "a.glb")
    gltf = Gltf(tmp_path / "a.glb")
    colours = gltf.accessor(gltf.json["meshes"][0]["primitives"][0]["attributes"]["COLOR_0"], 300, (4,))
    np.testing.assert_allclose(colours(slice(0, 1))[0, :3], [0.214, 1, 0.033], atol=0.004)


def test_sog_version_1_with_png_textures(tmp_path):
    random = np.random.default_rng(0)
    textures = {name: random.integers(256, size=(4, 4, 4), dtype=np.uint8) for name in ("l", "u", "q", "s", "c", "n")}
    textures["q"][...] = 128, 128, 128, 252
    textures["n"][..., 1] = 0
    textures["p"] = random.integers(256, size=(4, 64 * 3, 4), dtype=np.uint8)
    for name, pixels in textures.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    meta = {
        "means": {"shape": [15, 3], "mins": [0, 0, 0], "maxs": [1, 1, 1], "files": ["l.png", "u.png"]},
        "quats": {"files": ["q.png"]},
        "scales": {"mins": [-5, -6, -7], "maxs": [-4, -4, -4], "files": ["s.png"]},
        "sh0": {"mins": [0, 0, 0, -4], "maxs": [1, 2, 3, 4], "files": ["c.png"]},
        "shN": {"mins": -1, "maxs": 1, "files": ["p.png", "n.png"]},
    }
    (tmp_path / "meta.json").write_text(json.dumps(meta))
    result = read_splat(tmp_path)
    low, high, scales, colours = (textures[name].reshape(16, 4)[:15] / 255 for name in "lusc")
    entries = textures["p"].reshape(256, 3, 4)[textures["n"].reshape(16, 4)[:15, 0], :, :3] / 127.5 - 1
    np.testing.assert_allclose(result.means, np.expm1((256 * high + low)[:, :3] / 257), atol=1e-5)
    np.testing.assert_allclose(result.log_scales, scales[:, :3] * [1, 2, 3] - [5, 6, 7], atol=1e-5)
    np.testing.assert_allclose(result.logit_opacities, 8 * colours[:, 3] - 4, atol=1e-5)
    np.testing.assert_allclose(result.sh[:, :, 0], colours[:, :3] * [1, 2, 3], atol=1e-5)
    np.testing.assert_allclose(result.sh[:, :, 1:], entries.transpose(0, 2, 1), atol=1e-5)


def test_a_streamed_sog_gives_its_finest_level_and_its_environment(tmp_path):
    parts = {"a": SPLAT[:100], "b": SPLAT[100:250], "coarse": SPLAT[::10], "env": SPLAT[250:]}
    for name, part in parts.items():
        write_splat(part, tmp_path / name / "meta.json")
    runs = [(0, 0, 60), (0, 60, 40), (1, 0, 150)]
    leaves = [{"lods": {"0": dict(zip(("file", "offset", "count"), run, strict=True))}} for run in runs]
    leaves[0]["lods"]["1"] = {"file": 2, "offset": 0, "count": 30}
    names = [f"{name}/meta.json" for name in parts]
    meta = {"lodLevels": 2, "filenames": names[:3], "environment": names[3], "tree": {"children": leaves}}
    (tmp_path / "lod-meta.json").write_text(json.dumps(meta))
    for path in (tmp_path, tmp_path / "lod-meta.json"):
        assert_same(read_splat(path), SPLAT, PRECISION["sog"])
    (tmp_path / "lod-meta.json").write_text(json.dumps(meta | {"environment": f"../{tmp_path.name}/env/meta.json"}))
    with pytest.raises(InputError, match="own folder"):
        read_splat(tmp_path)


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
