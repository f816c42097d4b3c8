"""A capture whose poses, lenses or points do not fit its photos."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ns_splat.files.captures import checked, read_capture
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Points
from ns_splat.scene.similarity import Similarity
from tests.files.capture_builders import ECEF, assert_refused, edit_json, save_photo, write_transforms

FLIP = np.diag([1.0, -1, -1, 1])


@pytest.fixture(scope="module")
def corner(tmp_path_factory):
    """Six photos of a room's mottled corner, and points on its three planes."""
    folder = tmp_path_factory.mktemp("corner")
    random = np.random.default_rng(0)
    texture = cv2.resize(random.integers(256, size=(150, 150), dtype=np.uint8), (900, 900), None, 0, 0, cv2.INTER_CUBIC)
    eyes = [[4 * np.cos(angle), 4 * np.sin(angle), 2 + 0.4 * np.sin(9 * angle)] for angle in np.linspace(0.4, 1.1, 6)]
    cameras = [Camera.looking_at(eye, random.normal(0.5, 0.25, 3), [0, 0, 1], 220, 240, 180) for eye in eyes]
    write_transforms(folder, cameras)
    pixels = np.indices((180, 240))[::-1].reshape(2, -1).T + 0.5
    points = []
    for index, camera in enumerate(cameras):
        rays = camera.rays(pixels) @ camera.camera_from_world.rotation
        hits = camera.centre + rays * np.where(rays < 0, -camera.centre / rays, np.inf).min(axis=1, keepdims=True)
        places = (450 + 60 * hits @ [[-0.8, 0.5], [0.8, 0.5], [0, -1]]).reshape(180, 240, 2).astype(np.float32)
        save_photo(folder / f"images/{index:02}.png", pixels=cv2.remap(texture, places, None, cv2.INTER_LINEAR))
        points.append(random.permutation(hits)[:200])
    return folder, np.vstack(points)


def edited(corner, matrix=lambda matrix: matrix, **keys):
    """The capture, with each pose changed and further keys."""
    content = json.loads((corner[0] / "transforms.json").read_text()) | keys
    for frame in content["frames"]:
        frame["transform_matrix"] = matrix(np.array(frame["transform_matrix"])).tolist()
    (corner[0] / "edited.json").write_text(json.dumps(content))
    return read_capture(corner[0] / "edited.json")


def with_points(capture, positions):
    return replace(capture, points=Points(positions, np.zeros(positions.shape, np.uint8)))


@pytest.mark.parametrize("moved", [Similarity(), Similarity(translation=ECEF), Similarity(scale=1e-4)])
def test_a_sound_capture_passes_in_any_coordinates(corner, moved, caplog):
    capture = with_points(edited(corner, lambda matrix: moved.matrix @ matrix), moved.apply(corner[1]))
    assert checked(capture) is capture and not caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"matrix": lambda matrix: matrix @ FLIP}, '"camera_axes": "opencv"'),
        ({"matrix": np.linalg.inv}, "world-to-camera"),
        (
            {"matrix": lambda matrix: np.linalg.inv(matrix @ FLIP)},
            "world-to-camera, where camera-to-world is expected,",
        ),
        ({"matrix": lambda matrix: matrix @ np.diag([-1, -1, 1, 1])}, "upside down"),
        ({"fl_x": 110, "fl_y": 110}, "focal length should be about 2 times"),
        ({"fl_x": 880, "fl_y": 880, "cx": 480, "cy": 360}, "another size"),
    ],
)
def test_a_misfit_is_refused_with_its_cause(corner, change, cause):
    assert_refused(lambda: checked(edited(corner, **change)), "edited.json", cause)


def test_the_advice_for_opencv_axes_mends_the_capture(corner):
    capture = edited(corner, lambda matrix: matrix @ FLIP, camera_axes="OpenCV")
    assert checked(capture) is capture


def test_rough_poses_get_a_warning_and_wild_ones_are_refused(corner, caplog):
    random = np.random.default_rng(0)

    def shaken(degrees):
        turns = iter(Rotation.from_rotvec(random.normal(0, degrees, (6, 3)), degrees=True).as_matrix())
        return edited(corner, lambda matrix: matrix @ Similarity(next(turns)).matrix)

    checked(shaken(0.7))
    assert "blurred" in caplog.text
    assert_refused(lambda: checked(shaken(15)), "renamed")


@pytest.mark.parametrize("index", [0, 3])
@pytest.mark.parametrize("fault", ["turned", "another photo's"])
def test_one_wrong_pose_is_left_out_by_name(corner, index, fault, caplog):
    shots = list(edited(corner).shots)
    turn = Similarity(Rotation.from_euler("y", 3, degrees=True).as_matrix())
    turned = replace(shots[index].camera, camera_from_world=turn @ shots[index].camera.camera_from_world)
    shots[index] = replace(shots[index], camera=turned if fault == "turned" else shots[index + 2].camera)
    result = checked(replace(edited(corner), shots=tuple(shots)))
    assert {*shots} - {*result.split(0)[0]} == {shots[index]}
    assert f"0{index}.png is left out" in caplog.text


def test_points_in_another_frame_are_set_aside(corner, caplog):
    capture = with_points(edited(corner), corner[1][:, [0, 2, 1]] * [1, 1, -1] + 1)
    result = checked(capture)
    assert result.points is None and result.shots == capture.shots and "set aside" in caplog.text


def test_photos_that_say_nothing_pass(tmp_path):
    cameras = [Camera.looking_at([index, 3, 1], [0, 0, 0], [0, 0, 1], 50, 64, 48) for index in range(5)]
    for count in (5, 1):
        file = write_transforms(tmp_path, cameras[:count])
        edit_json(file, lambda content: content.update(camera_axes="opencv"))
        capture = read_capture(file)
        assert checked(capture) is capture


@pytest.mark.parametrize("name", ["castle/reference", "fox"])
def test_real_captures_pass(data, name, caplog):
    capture = read_capture(data / name)
    caplog.clear()
    assert checked(capture) is capture and not caplog.text
