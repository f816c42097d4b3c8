import math
from dataclasses import replace

import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from ns_splat.files.captures import read_capture, transforms
from tests.files.capture_builders import (
    ECEF,
    assert_refused,
    assert_same_cameras,
    count_refusals,
    edit_json,
    save_photo,
    scattered_cameras,
    write_transforms,
)


def write_cloud(path, positions, colour="u1", value=51, **options):
    fields = [(axis, "f8") for axis in "xyz"] + [(name, colour) for name in ("red", "green", "blue") if colour]
    rows = np.array([(*position, *[value] * (len(fields) - 3)) for position in positions], fields)
    PlyData([PlyElement.describe(rows, "vertex")], **options).write(path)


@pytest.mark.parametrize(("scale", "offset", "tolerance"), [(1, 0, 1e-12), (1, ECEF, 1e-7), (1e-4, 0, 1e-15)])
def test_cameras_come_back_in_name_order(tmp_path, scale, offset, tolerance):
    cameras = scattered_cameras(3, scale=scale, offset=offset)
    file = write_transforms(tmp_path, cameras[::-1], ["./images/é/1.JPG", "images/b 2/1.png", "images/a.png"])
    for path in (tmp_path, file):
        capture = read_capture(path)
        assert [shot.name for shot in capture.shots] == ["a.png", "b 2/1.png", "é/1.JPG"]
        assert_same_cameras(capture, cameras, tolerance)
        assert capture.points is None


def test_every_eighth_photo_is_held_out(tmp_path):
    capture = read_capture(write_transforms(tmp_path, scattered_cameras(17)))
    train, held_out = capture.split(8)
    assert [shot.name for shot in held_out] == ["00.png", "08.png", "16.png"]
    assert len(train) == 14 and {*train, *held_out} == {*capture.shots}
    assert capture.split(0) == (list(capture.shots), [])
    assert_refused(lambda: capture.split(1), "no photo to train on")
    assert_refused(lambda: capture.split(-1), "--holdout")


def test_missing_photos_are_counted(tmp_path, caplog):
    cameras = scattered_cameras()
    write_transforms(tmp_path, cameras)
    for name in ("00.png", "01.png"):
        (tmp_path / "images" / name).unlink()
    assert_same_cameras(read_capture(tmp_path), cameras[2:])
    assert "2 of the 5 photos" in caplog.text


def test_fox_as_published(data, caplog):
    capture = read_capture(data / "fox")
    assert len(capture.shots) == 50 and capture.points is None and capture.shots[0].lens.distorts
    assert "17 of the 67 photos" in caplog.text


def test_a_frame_may_have_intrinsics_of_its_own(tmp_path):
    cameras = scattered_cameras(2)
    cameras[1] = replace(cameras[1], fx=70, fy=71, cx=10, cy=30, width=33, height=47)
    own = {"fl_x": 70, "fl_y": 71, "cx": 10, "cy": 30, "w": 33, "h": 47}
    edit_json(write_transforms(tmp_path, cameras), lambda content: content["frames"][1].update(own))
    assert_same_cameras(read_capture(tmp_path), cameras)


def test_a_blender_scene_needs_only_an_angle(tmp_path):
    cameras = scattered_cameras(2)
    unstated = dict.fromkeys(["fl_x", "fl_y", "cx", "cy", "w", "h"])
    file = write_transforms(tmp_path, cameras, camera_angle_x=2 * math.atan(32 / 50), **unstated)
    file.with_name("transforms_train.json").write_text(file.read_text().replace(".png", ""), "utf-8-sig")
    file.unlink()
    assert_same_cameras(read_capture(tmp_path), cameras)


def test_a_smaller_set_of_photos_serves_only_if_the_full_size_is_stated(tmp_path):
    cameras = scattered_cameras(1)
    file = write_transforms(tmp_path, cameras)
    (tmp_path / "images/00.png").unlink()
    save_photo(tmp_path / "images_2/00.png", (32, 24))
    assert_same_cameras(read_capture(tmp_path), [cameras[0].resized(32, 24)])
    edit_json(file, lambda content: (content.pop("w"), content.pop("h")))
    assert_refused(lambda: read_capture(tmp_path), "none of its 1 photos")


@pytest.mark.parametrize(
    ("colour", "value", "expected", "options"),
    [
        ("u1", 51, 51, {}),
        ("u1", 51, 51, {"text": True}),
        ("f4", 0.2, 51, {"byte_order": ">"}),
        ("u2", 51 * 257, 51, {}),
        (None, None, 128, {}),
    ],
)
def test_seed_points(tmp_path, colour, value, expected, options):
    write_transforms(tmp_path, scattered_cameras(), ply_file_path="seeds.ply")
    write_cloud(tmp_path / "seeds.ply", [ECEF, [np.nan, 0, 0]], colour, value, **options)
    points = read_capture(tmp_path).points
    assert np.array_equal(points.positions, [ECEF]) and points.rgb.tolist() == [[expected] * 3]


def test_absent_or_empty_seed_points_are_no_obstacle(tmp_path, caplog):
    write_transforms(tmp_path, scattered_cameras(), ply_file_path="seeds.ply")
    assert read_capture(tmp_path).points is None and "seeds.ply" in caplog.text
    write_cloud(tmp_path / "seeds.ply", [])
    assert read_capture(tmp_path).points is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"camera_model": "EQUIRECTANGULAR"}, "EQUIRECTANGULAR"),
        ({"camera_model": "FISHEYE624"}, "FISHEYE624"),
        ({"k4": 0.1}, "k4"),
        ({"fl_y": "n/a"}, "fl_y is not a number"),
        ({"fl_x": -1}, "focal length"),
        ({"cx": math.nan}, "finite"),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "not a rotation"),
        ({"transform_matrix": [[-math.inf] * 4] * 4}, "finite"),
        ({"mask_path": "gone.png"}, "gone.png"),
        ({"file_path": "images/00.png"}, " times"),
    ],
)
def test_a_bad_frame_is_left_out_and_many_are_refused(tmp_path, caplog, change, cause):
    file = write_transforms(tmp_path, scattered_cameras(8))
    edit_json(file, lambda content: content["frames"][3].update(change))
    names = [shot.name for shot in read_capture(tmp_path).shots]
    assert len(names) >= 6 and "03.png" not in names
    assert ".png is left out" in caplog.text and cause in caplog.text
    edit_json(file, lambda content: [frame.update(change) for frame in content["frames"]])
    assert_refused(lambda: read_capture(tmp_path), file, cause)


def split_names(folder, holdout=8):
    return [[shot.name for shot in side] for side in read_capture(folder).split(holdout)]


@pytest.mark.parametrize(
    ("lists", "training", "held_out"),
    [
        ({"train": [0, 1], "val": [2], "test": [3]}, [0, 1], [3]),
        ({"train": [0, 1], "val": [2]}, [0, 1], [2]),
        ({"test": [1, 2]}, [0, 3], [1, 2]),
        ({"train": [0, 1, 2]}, [0, 1, 2], [3]),
        ({"train": [0, 1, 2], "test": [2, 3]}, [0, 1, 2], [3]),
    ],
)
def test_a_stated_split_is_kept(tmp_path, lists, training, held_out):
    keys = {f"{side}_filenames": [f".\\images\\{index:02}.png" for index in each] for side, each in lists.items()}
    write_transforms(tmp_path, scattered_cameras(4), **keys)
    training, held_out = ([f"{index:02}.png" for index in side] for side in (training, held_out))
    assert split_names(tmp_path) == [training, held_out]
    assert split_names(tmp_path, 0) == [sorted(training + held_out), []]


def test_a_blender_scene_brings_its_test_photos_and_points(tmp_path):
    for side, count in (("train", 3), ("test", 2)):
        file = write_transforms(tmp_path, scattered_cameras(count), [f"{side}/{index}.png" for index in range(count)])
        file.rename(tmp_path / f"transforms_{side}.json")
    write_cloud(tmp_path / "points3d.ply", np.eye(3))
    assert split_names(tmp_path) == [["0.png", "1.png", "2.png"], ["test/0.png", "test/1.png"]]
    assert np.array_equal(read_capture(tmp_path).points.positions, np.eye(3))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "JSON object"),
        ('{"frames": []}', "no cameras"),
        ('{"frames": [{}]}', "'file_path' is missing"),
    ],
    ids=["empty", "nested", "list", "no frames", "no photo"],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "transforms.json").write_text(content)
    assert_refused(lambda: read_capture(tmp_path), "transforms.json", cause)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "transforms.json").open("wb") as file:
        file.truncate(transforms.MAX_JSON_BYTES + 1)
    assert_refused(lambda: read_capture(tmp_path), "transforms.json", "limit")


@pytest.mark.parametrize("name", ["transforms.json", "seeds.ply"])
def test_damage_ends_in_a_clear_error(tmp_path, name):
    write_transforms(tmp_path, scattered_cameras(2), ply_file_path="seeds.ply", k1=0.1)
    write_cloud(tmp_path / "seeds.ply", np.eye(3))
    assert count_refusals(tmp_path / name, lambda: read_capture(tmp_path), tmp_path) >= 30


@pytest.mark.parametrize("model", ["opencv", " PINHOLE ", "", None])
def test_a_camera_model_as_people_type_it(tmp_path, model):
    cameras = scattered_cameras()
    edit_json(write_transforms(tmp_path, cameras), lambda content: content.update(camera_model=model, k3=None))
    assert_same_cameras(read_capture(tmp_path), cameras)
