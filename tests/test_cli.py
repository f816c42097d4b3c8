import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ns_splat.cli import main
from ns_splat.files.splats import read_scene, read_splat, write_splat
from ns_splat.scene.blocks import joined
from ns_splat.scene.camera import Camera
from ns_splat.scene.rendering import render
from ns_splat.scene.similarity import Similarity
from tests.files.capture_builders import write_transforms
from tests.files.splat_builders import PRECISION, assert_same, columns_of, random_splat, save_ply, with_sky
from tests.instgs.builders import picture, random_scene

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


def test_mirror_shows_the_picture_reversed_and_its_matrix_undoes_it(folder, rewrite, capsys):
    splat = replace(SPLAT, origin=np.array([0, 0.5, 0]))
    camera = Camera.looking_at([6, 0, 2], [0, 0, 0], [0, 0, 1], 60, 64, 48)
    result = rewrite(splat, "transform", "--mirror y")
    before, after = (render(each.to("cpu"), camera).image.numpy() for each in (splat, result))
    np.testing.assert_allclose(after, before[:, ::-1], atol=0.005)
    (folder / "back.json").write_text(capsys.readouterr().out)
    assert_same(rewrite(result, "transform", "--matrix back.json"), splat, CLOSE)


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
    facade = room()[1500:]
    with pytest.raises(SystemExit):
        rewrite(facade, "transform", "--level")
    assert "--rough-up" in capsys.readouterr().err
    tilt = Similarity(Rotation.from_euler("z", 25, degrees=True).as_matrix())
    wall = rewrite(facade.transformed(tilt), "transform", "--level --rough-up -y").means[:2500]
    assert np.ptp(wall[:, 0]) < 0.05


def levelling_error(capsys, splat, flags, true_up):
    """In degrees."""
    main(["transform", str(splat), "level.ply", "--level", "--up", "z", *flags.split()])
    rotation = np.array(json.loads(capsys.readouterr().out))[:3, :3]
    return np.degrees(np.arccos(min(1, rotation[2] @ true_up / np.linalg.norm(true_up))))


def test_level_takes_up_from_a_runs_photos(folder, capsys):
    """The photos look down by 30 degrees at a room whose wall faces -y."""
    turn = Similarity(Rotation.from_euler("z", 85, degrees=True).as_matrix())
    eyes = [[-2, -3, z] for z in (-1.5, 0, 1.5)]
    cameras = [Camera.looking_at(eye, [2, -0.7, 0], [0, -1, 0], 50, 64, 48).transformed(turn) for eye in eyes]
    write_transforms(folder / "capture", cameras)
    (folder / "run").mkdir()
    write_splat(with_sky(room()).transformed(turn), folder / "run/splat.ply")
    (folder / "run/report.json").write_text(json.dumps({"splat_capture": str(folder / "capture")}))
    assert levelling_error(capsys, "run", "", turn.apply([0, -1, 0])) < 0.5


def test_level_on_real_splats_without_a_ground(data, capsys):
    world_from_part = np.array(json.loads((data / "castle/truth.json").read_text())["world_from_source"]["part_b"])
    assert levelling_error(capsys, data / "castle/part_b/opensplat.ply", "--rough-up z", -world_from_part[2, :3]) < 2
    assert levelling_error(capsys, data / "fountain/opensplat.ply", "--rough-up -z", [0, 0, -1]) < 2
    with pytest.raises(SystemExit):  # Its wall faces the usual up.
        main(["transform", str(data / "fountain/opensplat.ply"), "level.ply", "--level"])


def test_a_sky_sets_nothing_in_info(folder, capsys):
    facts = []
    for splat in (room(), with_sky(room())):
        write_splat(splat, folder / "in.ply")
        main(["info", "in.ply", "--json"])
        facts.append(json.loads(capsys.readouterr().out))
    assert facts[1] == facts[0] | {"gaussians": 6180, "sky": 180}


def test_clean_keeps_a_sky_of_any_grain(rewrite):
    splat = with_sky(room())
    splat.log_scales[6000:] = np.log(np.where(np.arange(180) % 10, 1.5, 40))[:, None]
    assert_same(rewrite(splat, "clean"), splat)


def test_replacing_a_file_is_said(capsys):
    for said in (False, True):
        main(["convert", "in.ply", "out.spz"])
        assert ("Replaced the earlier out.spz" in capsys.readouterr().err) == said


@pytest.mark.parametrize("output", ["both.ply", "both.html"])
def test_splats_about_two_gps_positions_are_not_stacked(folder, capsys, output):
    write_splat(SPLAT, folder / "a.ply", geodetic_origin=(48.0, 11.0, 500.0))
    write_splat(SPLAT, folder / "b.ply", geodetic_origin=(48.001, 11.0, 500.0))
    with pytest.raises(SystemExit):
        main(["convert", "a.ply", output, "--add", "b.ply"])
    assert "another GPS position" in capsys.readouterr().err and not (folder / output).exists()
    main(["convert", "a.ply", "copy.ply"])
    assert "not the latitude and longitude" in capsys.readouterr().err


def test_offsets_in_headers_keep_two_scans_apart(folder, capsys):
    for name, east in (("a", 500_000), ("b", 500_100)):
        comments = [f"offsetx {east}.0", "offsety 4000000.0", "offsetz 20", "shiftx 0.0", "scalex 1.0", "epsg 32633"]
        save_ply(folder / f"{name}.ply", columns_of(SPLAT), comments=comments)
    main(["convert", "a.ply", "both.ply", "--add", "b.ply"])
    assert "EPSG:32633" in capsys.readouterr().err
    assert_same(read_splat(folder / "both.ply")[300:], replace(SPLAT, origin=np.array([500_100, 4e6, 20])), CLOSE)
    with pytest.raises(SystemExit):
        main(["convert", "in.ply", "far.ply", "--add", "b.ply"])
    assert "same frame" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "flags", "instances"),
    [
        ("transform", "--scale 2 --rotate 10 20 30 --translate 1 2 3", 5),
        ("transform", "--mirror z", 5),
        ("convert", "--add in.instgs in.ply --sh-degree 1", 10),
        ("clean", "--min-opacity 0", 5),
        ("clean", "--crop -9 -9 -9 0.9 9 9 --keep-floaters", 3),
    ],
)
def test_instances_are_kept_where_the_format_has_them(folder, capsys, command, flags, instances):
    write_splat(random_scene(), folder / "in.instgs")
    main([command, "in.instgs", "out.instgs", "--exact", *flags.split()])
    main([command, "in.instgs", "out.ply", *flags.split()])
    said = capsys.readouterr().err
    assert "expanded" in said and ("are cut" in said) == ("--crop" in flags)
    scene = read_scene(folder / "out.instgs")
    assert sum(len(template.placements) for template in scene.templates) == instances
    expanded, plain = scene.expanded(), read_splat(folder / "out.ply")
    np.testing.assert_allclose(picture(expanded), picture(plain), atol=0.01)
    assert (len(expanded), expanded.sh_degree) == (len(plain), plain.sh_degree)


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
        ("convert in.ply run/splat.ply", "belongs to the run"),
        ("clean in.ply run/scene.instgs", "belongs to the run"),
        ("transform in.ply result.ply", "belongs to the run"),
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
    (folder / "run/report.json").write_text("{}")
    (folder / "result.ply").symlink_to("run/splat.ply")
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


@pytest.mark.parametrize("index", ["meta.json", "lod-meta.json"])
@pytest.mark.parametrize("by_folder", [False, True])
def test_a_picture_does_not_replace_a_texture_of_its_input(folder, capsys, index, by_folder):
    main(["convert", "in.ply", f"web/{index}"])
    texture = next((folder / "web").rglob("sh0.webp"))
    content = texture.read_bytes()
    with pytest.raises(SystemExit):
        main(["render", "web" if by_folder else f"web/{index}", str(texture), "--size", "32", "32"])
    assert "never overwritten" in capsys.readouterr().err and texture.read_bytes() == content


def test_the_capture_of_an_update_belongs_to_its_run(folder, capsys):
    (folder / "run/update").mkdir(parents=True)
    (folder / "run/report.json").write_text("{}")
    with pytest.raises(SystemExit):
        main(["convert", "in.ply", "run/update/points.ply"])
    assert "belongs to the run" in capsys.readouterr().err
