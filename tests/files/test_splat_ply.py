from dataclasses import replace

import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from ns_splat.errors import InputError
from ns_splat.files.splats import read_splat, write_splat
from tests.files.splat_builders import assert_same, assert_sound, columns_of, random_splat, save_ply

SPLAT = random_splat(40)


@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize("shuffled", [False, True])
def test_properties_are_read_by_name(tmp_path, degree, shuffled):
    splat = random_splat(40, degree)
    columns = columns_of(splat) | {"nx": np.full(40, np.nan, "f4"), "label": np.ones(40, "u1"), "t": np.ones(40)}
    names = np.random.default_rng(degree).permutation(list(columns)).tolist() if shuffled else columns
    assert_same(read_splat(save_ply(tmp_path / "a.ply", {name: columns[name] for name in names})), splat)


@pytest.mark.parametrize("options", [{"text": True}, {"byte_order": ">"}, {"byte_order": "<"}])
@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_encodings_and_untidy_headers(tmp_path, options, kind):
    path = save_ply(tmp_path / "a.PLY", {k: v.astype(kind) for k, v in columns_of(SPLAT).items()}, **options)
    assert_same(read_splat(path), SPLAT)
    head, body = path.read_bytes().split(b"end_header\n")
    head = head.replace(b"element", "comment end_header à 日本\n\nobj_info x\n  element".encode())
    head = head.replace(b"vertex ", b"vertex   000") + b"end_header   \n"
    path.write_bytes(head.replace(b"\n", b"\r\n") + body + b"\0 bytes after the last row")
    assert_same(read_splat(path), SPLAT)


def test_plyfile_reads_what_is_written(tmp_path):
    splat = random_splat(40_000)
    write_splat(splat, tmp_path / "a.ply")
    vertex = PlyData.read(tmp_path / "a.ply")["vertex"]
    assert vertex.data.dtype.names[:7] == ("x", "y", "z", "nx", "ny", "nz", "f_dc_0")
    for name, column in (columns_of(splat) | {"ny": 0}).items():
        assert (vertex[name] == column).all()


def test_two_scales_give_flat_gaussians(tmp_path):
    columns = columns_of(SPLAT)
    del columns["scale_2"]
    splat = read_splat(save_ply(tmp_path / "a.ply", columns))
    assert (splat.log_scales[:, :2] == SPLAT.log_scales[:, :2]).all()
    assert (splat.log_scales[:, 2] < -20).all()
    write_splat(splat, tmp_path / "b.ply")
    assert PlyData.read(tmp_path / "b.ply").comments == ["SplatRenderMode: 2dgs"]


def test_colour_bytes_and_linear_opacity(tmp_path):
    columns = {name: column for name, column in columns_of(SPLAT).items() if not name.startswith(("f_", "opacity"))}
    columns |= {name: np.full(40, value, "u1") for name, value in {"red": 255, "green": 51, "blue": 0}.items()}
    splat = read_splat(save_ply(tmp_path / "a.ply", columns | {"opacity_linear": np.full(40, 0.5, "f4")}))
    assert np.allclose(0.5 + 0.2820948 * splat.sh[:, :, 0], [1, 0.2, 0], atol=1e-6)
    assert not splat.logit_opacities.any()


def test_meaningless_rows_are_dropped_and_counted_once(tmp_path, caplog):
    splat = random_splat(40_000, 1)
    splat.means[3, 1] = splat.sh[20_000, 2, 3] = splat.logit_opacities[39_999] = np.nan
    splat.wxyz[7] = 0
    splat.means[9] = np.inf
    result = read_splat(save_ply(tmp_path / "a.ply", columns_of(splat)))
    assert_sound(result)
    assert_same(result, splat[np.delete(np.arange(40_000), [3, 7, 9, 20_000, 39_999])])
    assert len(caplog.messages) == 1 and "dropped 5 of 40,000" in caplog.text


def test_infinite_scales_and_opacities_are_clamped(tmp_path):
    splat = random_splat(40)
    splat.log_scales[:2, 1] = -np.inf, 500
    splat.logit_opacities[2:4] = np.inf, -np.inf
    result = read_splat(save_ply(tmp_path / "a.ply", columns_of(splat)))
    assert_sound(result)
    assert result.log_scales[:2, 1].tolist() == [-30, 30]
    assert result.logit_opacities[2] > 10 and result.logit_opacities[3] < -10
    assert_same(result[4:], splat[4:])


@pytest.mark.parametrize("scale", [0.1, 100])
def test_scales_without_the_logarithm_are_read_as_sizes(tmp_path, caplog, scale):
    splat = replace(SPLAT, means=SPLAT.means * scale)
    columns = columns_of(replace(splat, log_scales=np.exp(SPLAT.log_scales)))
    assert_same(read_splat(save_ply(tmp_path / "a.ply", columns)), splat, [1e-5] * 6)
    assert "logarithm" in caplog.text


def test_a_scene_in_millimetres_keeps_its_logarithms(tmp_path):
    splat = replace(SPLAT, means=SPLAT.means * 1000, log_scales=SPLAT.log_scales + 6.9)
    assert_same(read_splat(save_ply(tmp_path / "a.ply", columns_of(splat))), splat)


def test_opacity_without_the_logit(tmp_path):
    columns = columns_of(SPLAT) | {"opacity": 1 / (1 + np.exp(-SPLAT.logit_opacities))}
    assert_same(read_splat(save_ply(tmp_path / "a.ply", columns)), SPLAT, [1e-5] * 6)
    even = replace(SPLAT, logit_opacities=np.ones(len(SPLAT), np.float32))
    assert_same(read_splat(save_ply(tmp_path / "a.ply", columns_of(even))), even)


def test_mip_splattings_filter_is_applied(tmp_path, caplog):
    widths = np.linspace(0, 0.05, len(SPLAT), dtype=np.float32)
    result = read_splat(save_ply(tmp_path / "a.ply", columns_of(SPLAT) | {"filter_3D": widths}))
    before = np.exp(2.0 * SPLAT.log_scales)
    after = before + widths[:, None] ** 2
    opacities = np.sqrt((before / after).prod(axis=1)) / (1 + np.exp(-SPLAT.logit_opacities))
    expected = replace(SPLAT, log_scales=np.log(after) / 2, logit_opacities=np.log(opacities / (1 - opacities)))
    assert_same(result, expected, [1e-5] * 6)
    assert not caplog.text


def test_cloudcompares_prefix_is_dropped(tmp_path):
    columns = {name if name in "xyz" else f"scalar_{name}": column for name, column in columns_of(SPLAT).items()}
    columns |= dict.fromkeys(["red", "green", "blue"], np.zeros(len(SPLAT), np.uint8))
    assert_same(read_splat(save_ply(tmp_path / "a.ply", columns)), SPLAT)


def test_what_cannot_be_honoured_is_named(tmp_path, caplog):
    columns = columns_of(SPLAT) | dict.fromkeys(["motion_0", "motion_1", "t"], SPLAT.logit_opacities)
    read_splat(save_ply(tmp_path / "a.ply", columns, comments=["scalez 2", "SplatRenderMode: 3dgut"]))
    assert all(words in caplog.text for words in ("motion_*, t", "scalez 2", "3dgut"))


@pytest.mark.parametrize(
    ("comment", "antialiased"),
    [
        ("SplatRenderMode: mip", True),
        ("antialiased 1", True),
        ("antialiased 0", False),
        ("SplatRenderMode: default", False),
    ],
)
def test_mode_tags(tmp_path, comment, antialiased):
    assert read_splat(save_ply(tmp_path / "a.ply", columns_of(SPLAT), comments=[comment])).antialiased is antialiased


@pytest.mark.parametrize("text", [False, True])
def test_double_survey_coordinates_get_an_origin(tmp_path, text):
    world = SPLAT.means + np.array([609_424.34, 5_678_598.16, 264.02])
    columns = columns_of(SPLAT) | dict(zip("xyz", world.T, strict=True))
    splat = read_splat(save_ply(tmp_path / "a.ply", columns, text=text))
    assert np.abs(splat.means + splat.origin - world).max() < 1e-6


def test_other_kinds_of_ply_are_named(tmp_path):
    full = columns_of(SPLAT)
    points = {name: full[name] for name in "xyz"}
    faces = PlyElement.describe(np.array([([0, 1, 2],)], [("vertex_indices", "i4", 3)]), "face")
    for cause, columns, more in [
        ("point cloud", points, []),
        ("mesh", points, [faces]),
        ("Scaffold-GS", points | {"f_offset_0": full["x"], "f_anchor_feat_0": full["x"], "scale_0": full["x"]}, []),
        ("rot_3", {name: full[name] for name in full if name != "rot_3"}, []),
        ("44 f_rest", {name: full[name] for name in full if name != "f_rest_44"}, []),
        ("no Gaussians", {name: full[name][:0] for name in full}, []),
    ]:
        with pytest.raises(InputError, match=rf"a\.ply: .*{cause}"):
            read_splat(save_ply(tmp_path / "a.ply", columns, more))


def test_compressed_ply_with_twelve_chunk_fields(tmp_path):
    names = [f"{end}_{kind}{axis}" for kind in ("", "scale_") for end in ("min", "max") for axis in "xyz"]
    chunk = np.array([(0, 0, 0, 1, 2, 3, -6, -6, -6, -1, -2, -3)], [(name, "f4") for name in names])
    words = {"position": 0xFFFFFFFF, "rotation": 512 << 20 | 512 << 10 | 512, "scale": 0xFFE00000, "color": 0xFF330080}
    vertex = np.array([tuple(words.values())], [(f"packed_{name}", "u4") for name in words])
    PlyData([PlyElement.describe(chunk, "chunk"), PlyElement.describe(vertex, "vertex")]).write(tmp_path / "a.ply")
    splat = read_splat(tmp_path / "a.ply")
    assert splat.means.tolist() == [[1, 2, 3]] and splat.log_scales.tolist() == [[-1, -6, -6]]
    assert np.allclose(splat.wxyz, [1, 0, 0, 0], atol=1e-3)
    assert np.allclose(0.5 + 0.2820948 * splat.sh[0, :, 0], [1, 0.2, 0], atol=1e-6)
