import json
import shlex
import shutil
from functools import partial
from unittest import mock

import numpy as np
import pycolmap
import pytest
from PIL import Image

import ns_reorg
import ns_splat
from ns_splat import sfm
from ns_splat.align.closed_form import fit_similarity
from ns_splat.align.distances import degrees_between
from ns_splat.errors import InputError
from ns_splat.files.captures import read_capture
from ns_splat.files.splats import read_geodetic_origin
from ns_splat.sfm.options import SfmOptions
from tests.ground.rooms import Room
from tests.sfm.test_photos import exif_of
from tests.sfm.test_video import write_video

ORIGIN = (46.8426, -91.9939, 200.0)
METRES = 20  # for each unit of the room
WALK = Room().walk(35, 7, stride=0.4)
BRIEF = {"max_num_iterations": 10, "budget": "500"}


def write_photos(folder, photos, gps=False, prefix=""):
    folder.mkdir(parents=True, exist_ok=True)
    transform = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84)
    for photo in photos:
        (fix,) = transform.enu_to_ellipsoid([METRES * photo.camera.centre], *ORIGIN)
        exif = exif_of(fix.tolist() if gps else None, focal=29)
        Image.fromarray(photo.rgb).save(folder / f"{prefix}{photo.name}", exif=exif)
    return folder


def test_photos_with_gps_give_a_splat_in_metres_whose_place_only_the_ply_and_the_report_state(tmp_path):
    photos = write_photos(tmp_path / "in" / "my photos", WALK, gps=True)
    result = ns_splat.run(data=photos, output=tmp_path / "shared.compressed.ply", output_dir=tmp_path, **BRIEF)
    origin = read_geodetic_origin(result.folder / "splat.ply")
    assert list(origin) == result.report["geodetic_origin"] == pytest.approx(ORIGIN, abs=0.01, rel=0.05)
    assert read_geodetic_origin(tmp_path / "shared.compressed.ply") is None
    shift = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84).ellipsoid_to_enu([origin], *ORIGIN)[0]
    for shot, photo in zip(read_capture(result.folder / "capture").shots, WALK, strict=True):
        np.testing.assert_allclose(shot.camera.centre + shift, METRES * photo.camera.centre, atol=1)  # 2% of the depth
        assert degrees_between(shot.camera.camera_from_world, photo.camera.camera_from_world) < 3

    with mock.patch("pycolmap.incremental_mapping", side_effect=AssertionError("it is cached")):
        again = ns_splat.run(data=photos, output_dir=tmp_path, **BRIEF)
    shutil.rmtree(photos)
    resumed = ns_splat.run(load_dir=again.folder, output_dir=tmp_path, max_num_iterations=12)
    assert read_geodetic_origin(resumed.folder / "splat.ply") == origin
    bare = shutil.copy(resumed.folder / "splat.ply", tmp_path / "bare.ply")
    smaller = ns_reorg.run(splat=bare, budget="50%", max_num_iterations=4, max_pixels=5000, output_dir=tmp_path)
    assert read_geodetic_origin(smaller.folder / "splat.ply") == origin


def test_a_video_gives_a_level_capture(tmp_path):
    result = ns_splat.run(
        data=write_video(tmp_path / "a.mp4", [each.rgb for each in WALK]), output_dir=tmp_path, **BRIEF
    )
    shots = read_capture(result.folder / "capture").shots
    assert len(shots) >= 6 and result.report["geodetic_origin"] is None
    up = WALK[0].camera.camera_from_world.rotation[:, 2]
    assert shots[0].camera.camera_from_world.rotation[:, 2] @ up > np.cos(np.radians(4))


def test_the_largest_piece_is_trained_and_the_rest_is_named(tmp_path, capsys):
    photos = write_photos(tmp_path / "photos", WALK)
    write_photos(photos, Room(7).walk(35, 5, stride=0.4), prefix="other ")
    Image.new("RGB", (208, 156)).save(photos / "pocket.png")
    result = ns_splat.run(data=photos, output_dir=tmp_path, **BRIEF)
    assert [len(piece) for piece in result.report["posing"]["pieces"]] == [7, 5]
    printed = capsys.readouterr().out
    assert "pocket.png" in printed and "other 0 é.png" in printed
    join = ["ns-train", "ground", "--reference", str(result.folder), "--collections", str(result.folder / "capture")]
    assert shlex.join(join) in printed


def test_a_pan_from_one_spot_is_refused_with_advice(tmp_path):
    photos = write_photos(tmp_path / "pan", Room().walk(20, 5, stride=0))
    with pytest.raises(InputError, match=r"from one spot.*Walk around"):
        ns_splat.run(data=photos, output_dir=tmp_path, timestamp="t")
    run = tmp_path / "pan/splat/t"
    assert "one spot" in json.loads((run / "report.json").read_text())["error"] and not (run / "capture").exists()


def test_the_global_mapper_poses_a_walk_and_refuses_a_pan(tmp_path):
    with mock.patch("ns_splat.sfm.posing.SfmOptions", partial(SfmOptions, max_incremental=0)):
        (model,) = sfm.pose(write_photos(tmp_path / "walk", WALK), tmp_path / "a")
        with pytest.raises(sfm.NotPosed):
            sfm.pose(write_photos(tmp_path / "pan", Room().walk(20, 7, stride=0)), tmp_path / "b")
    found, true = (np.array([each.camera.centre for each in shots]) for shots in (read_capture(model).shots, WALK))
    np.testing.assert_allclose(fit_similarity(found, true).apply(found), true, atol=0.03)


def test_fountain_without_its_poses_agrees_with_the_survey(data, tmp_path):
    (model,) = sfm.pose(data / "fountain/images", tmp_path / "capture")
    found, true = ([shot.camera for shot in read_capture(path).shots] for path in (model, data / "fountain"))
    moved = fit_similarity(*(np.array([camera.centre for camera in each]) for each in (found, true)))
    pairs = [(ours.transformed(moved), theirs) for ours, theirs in zip(found, true, strict=True)]
    metres = max(np.linalg.norm(ours.centre - theirs.centre) for ours, theirs in pairs)
    degrees = max(degrees_between(ours.camera_from_world, theirs.camera_from_world) for ours, theirs in pairs)
    # The true figures are 5 mm, 0.06 degrees and 0.05%.
    assert metres < 0.015 and degrees < 0.2 and found[0].fx == pytest.approx(true[0].fx, rel=0.005)


def test_flat_ground_from_above_keeps_the_focal_length_of_its_exif(data, tmp_path):
    """Any other fits nearly as well, and would put the ground at another depth."""
    (tmp_path / "photos").mkdir()
    for path in sorted((data / "beach").glob("*.JPG"))[:10]:
        with Image.open(path) as image:
            image.resize((800, 450)).save(tmp_path / "photos" / path.name, quality=95, exif=image.getexif())
    sfm.pose(tmp_path / "photos", tmp_path / "capture")
    assert read_capture(tmp_path / "capture").shots[0].camera.fx == pytest.approx(457, rel=0.03)
