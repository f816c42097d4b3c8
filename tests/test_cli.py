import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ns_splat.cli import main
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene.blocks import joined
from ns_splat.scene.similarity import Similarity
from tests.files.splat_builders import PRECISION, assert_same, random_splat

SPLAT = random_splat()
CLOSE = [1e-5] * 6


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Undone afterwards, unlike the command's own setting.
    write_splat(SPLAT, tmp_path / "in.ply")
    return tmp_path


@pytest.fixture
def rewrite(folder):
    def run(splat, command, flags=""):
        write_splat(splat, folder / "in.ply")
        main([command, "in.ply", "out.ply", *flags.split()])
        return read_splat(folder / "out.ply")

    return run


def room():
    """A floor at y = 0 with -y up, a larger wall, and clutter."""
    splat = random_splat(6000, 0)
    splat.means[:, 1] -= 2
    splat.means[:1500, 1] = 0
    splat.means[1500:4000, 0] = 2
    splat.log_scales[...] = -3
    return splat


def test_info_is_not_swayed_by_outliers(folder, capsys):
    splat = replace(random_splat(), origin=np.array([6e5, 0, 0]))
    splat.means[0], splat.log_scales[1] = 1e9, 20
    write_splat(splat, folder / "in.ply")
    main(["info", "in.ply", "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert (facts["gaussians"], facts["sh_degree"]) == (300, 3)
    assert np.allclose(facts["centre"], [6e5, 0, 0], rtol=0, atol=0.5)
    assert 2 < facts["radius"] < 3 and facts["typical_size"] < 0.14 and facts["max"][1] == 1e9


@pytest.mark.parametrize("suffix", PRECISION)
def test_convert(folder, suffix):
    main(["convert", "in.ply", f"[red] é.{suffix}"])
    main(["convert", f"[red] é.{suffix}", "back.ply"])
    assert_same(read_splat(folder / "back.ply"), SPLAT, PRECISION[suffix])


def test_convert_lowers_the_degree_and_joins_at_the_highest(folder, rewrite):
    assert_same(rewrite(SPLAT, "convert", "--sh-degree 1"), SPLAT.with_sh_degree(1))
    write_splat(SPLAT, folder / "more.ply")
    plain = random_splat(50, 0, seed=1)
    result = rewrite(plain, "convert", "--add more.ply")
    assert_same(result[:50], plain.with_sh_degree(3))
    assert_same(result[50:], SPLAT)


def test_transform_and_its_printed_matrix(folder, rewrite, capsys):
    splat = random_splat(20_000, 2)
    moved = rewrite(splat, "transform", "--scale 2 --rotate 90 0 -30 --translate -1 0 3")
    turn = Rotation.from_euler("z", -30, degrees=True) * Rotation.from_euler("x", 90, degrees=True)
    assert_same(moved, splat.transformed(Similarity(turn.as_matrix(), np.array([-1, 0, 3]), 2)), CLOSE)
    (folder / "back.json").write_text(json.dumps(np.linalg.inv(json.loads(capsys.readouterr().out)).tolist()))
    assert_same(rewrite(moved, "transform", "--matrix back.json"), splat, CLOSE)


def test_transform_to_survey_coordinates_and_back(rewrite):
    assert not rewrite(SPLAT, "transform", "--translate 500 0 0").origin.any()
    far = rewrite(SPLAT, "transform", "--translate 609424 5678598 264")
    assert_same(far, replace(SPLAT, origin=np.array([609424.0, 5678598, 264])), CLOSE)
    centred = rewrite(far, "transform", "--recentre")
    assert not centred.origin.any() and np.abs(np.median(centred.means, axis=0)).max() < 0.05


@pytest.mark.parametrize(("degrees", "flags", "axis", "sign"), [(20, "", 1, -1), (170, "--rough-up y --up z", 2, 1)])
def test_level_stands_a_room_on_its_floor(rewrite, degrees, flags, axis, sign):
    tilt = Similarity(Rotation.from_euler("xz", [degrees, 15], degrees=True).as_matrix(), np.array([30, 40, 5]), 10)
    heights = sign * rewrite(room().transformed(tilt), "transform", f"--level {flags}").means[:, axis] / 10
    assert np.abs(heights + room().means[:, 1]).max() < 0.02


def test_level_does_not_take_a_wall_for_the_ground(rewrite, capsys):
    with pytest.raises(SystemExit):
        rewrite(room()[1500:], "transform", "--level")
    assert "--rough-up -x" in capsys.readouterr().err


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_clean_drops_floaters_and_keeps_a_sky(rewrite, scale):
    sky, strays = random_splat(200, 0, seed=1), random_splat(12, 0, seed=2)
    sky.means[...] *= 100 / np.linalg.norm(sky.means, axis=1, keepdims=True)
    sky.log_scales[...] = 2.5
    strays.means[:10] *= 12 / np.linalg.norm(strays.means[:10], axis=1, keepdims=True)
    strays.log_scales[10], strays.logit_opacities[11] = 5, -9
    splat = joined([room(), sky, strays]).transformed(Similarity(scale=scale))
    assert_same(rewrite(splat, "clean"), splat[:-12])


def test_crop_is_in_world_coordinates(rewrite):
    splat = replace(SPLAT, origin=np.array([6e6, 0, 0]))
    result = rewrite(splat, "clean", "--crop 6000000 -9 1 6000009 9 -9 --keep-floaters")
    assert_same(result, splat[(SPLAT.means[:, 0] >= 0) & (SPLAT.means[:, 2] <= 1)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info [red]gone.ply", "[red]gone.ply: no such file"),
        ("info .", "folder"),
        ("convert gone.ply out.obj", "out.obj: the format .obj"),
        ("convert in.ply gone/out.ply", "does not exist"),
        ("convert in.ply in.ply", "never overwritten"),
        ("clean in.ply link.ply", "never overwritten"),
        ("convert run run/splat.ply", "never overwritten"),
        ("transform in.ply out.ply --scale 0", "--scale"),
        ("transform in.ply out.ply --matrix in.ply", "in.ply: not a 4x4"),
        ("transform in.ply out.spz --translate 3000 0 0", "2048"),
        ("clean in.ply out.ply --crop 7 7 7 8 8 8", "nothing would be left"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(folder, capsys, arguments, message):
    (folder / "link.ply").symlink_to("in.ply")
    (folder / "run").mkdir()
    write_splat(SPLAT, folder / "run/splat.ply")
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 1 and message in line
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before


def test_commands_import_neither_the_host_nor_torch(folder):
    (folder / "run").mkdir()
    write_splat(SPLAT, folder / "run/splat.ply")
    script = """
import sys
from ns_splat.cli import main
for line in ["info run", "convert in.ply a.sog", "transform a.sog a.spz --scale 2", "clean a.spz a.glb"]:
    main(line.split())
assert not {"torch", "nerfstudio"} & sys.modules.keys()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "sh degree     3" in result.stdout
