"""Each photo holds a pattern that is a known function of the ray, so an undistorted one can be checked by formula."""

import math

import cv2
import numpy as np
import pycolmap
import pytest

from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.captures.lens import MAX_DIAGONAL_DEGREES, Lens, undistortion_map
from ns_splat.scene.similarity import Similarity
from tests.files.capture_builders import assert_refused, save_photo, scattered_cameras, write_colmap, write_transforms

WIDTH, HEIGHT = 320, 240
LENSES = {
    "PINHOLE": [250, 260, 140, 131],
    "SIMPLE_RADIAL": [250, 160, 120, 0.2],
    "RADIAL": [250, 150, 125, -0.15, 0.02],
    "OPENCV": [250, 260, 175, 110, 0.1, -0.05, 0.01, -0.02],
    "FULL_OPENCV": [250, 260, 165, 118, 0.3, -0.05, 0.01, -0.02, 0.01, 0.4, 0.02, 0.01],
    "FOV": [250, 250, 160, 120, 0.7],
    "OPENCV_FISHEYE": [200, 205, 155, 122, 0.02, -0.01, 0.003, -0.001],
    "SIMPLE_RADIAL_FISHEYE": [200, 160, 120, 0.0],
    "THIN_PRISM_FISHEYE": [200, 205, 155, 122, 0.02, -0.01, 0.003, -0.001, 0, 0, 0.004, 0.002],
}


def pixel_centres(width, height):
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1) + 0.5


def pinhole_rays(camera):
    return (pixel_centres(camera.width, camera.height) - [camera.cx, camera.cy]) / [camera.fx, camera.fy]


def pattern(rays):
    waves = np.sin(20 * np.arctan(rays))
    return 128 + 100 * np.dstack([waves, waves.prod(axis=-1)])


@pytest.mark.parametrize("model", LENSES)
def test_photos_match_their_pinhole_to_a_tenth_of_a_pixel(tmp_path, model):
    write_colmap(tmp_path, [scattered_cameras()[0].resized(WIDTH, HEIGHT)], lens=(model, LENSES[model]))
    oracle = pycolmap.Camera(model=model, width=WIDTH, height=HEIGHT, params=LENSES[model])
    rays = oracle.cam_from_img(pixel_centres(WIDTH, HEIGHT).reshape(-1, 2)).reshape(HEIGHT, WIDTH, 2)
    save_photo(tmp_path / "images/00.png", pixels=pattern(rays).round().astype(np.uint8))
    for max_pixels in (WIDTH * HEIGHT, 30_000):
        (photo,) = load_photos(read_capture(tmp_path).shots, max_pixels)
        expected = pattern(pinhole_rays(photo.camera))
        error = photo.rgb - expected
        assert photo.mask is None and np.abs(error).max() < 6
        for axis in (0, 1):
            slope = np.gradient(expected[..., axis], axis=1 - axis)
            assert abs((error[..., axis] * slope).sum() / (slope**2).sum()) < 0.1


@pytest.mark.parametrize("seed", range(12))
def test_the_pinhole_is_the_widest_that_stays_inside_the_photo(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(500, 800, 2).tolist()
    cx, cy = rng.uniform(0.4, 0.6, 2) * [width, height]
    coefficients = tuple(rng.uniform(-1, 1, 4) * [0.15, 0.02, 0.01, 0.01])
    lens = Lens(700, 710, cx, cy, width, height, "OPENCV", coefficients)
    places = undistortion_map(lens) + 0.5
    margin = min(places.min(), (np.array([width, height]) - places).min())
    assert 0 < margin < 1

    camera = lens.pinhole(Similarity())
    matrices = [np.array([[c.fx, 0, c.cx - 0.5], [0, c.fy, c.cy - 0.5], [0, 0, 1]]) for c in (lens, camera)]
    oracle, _ = cv2.initUndistortRectifyMap(
        matrices[0], np.array(coefficients), np.eye(3), matrices[1], (width, height), cv2.CV_32FC2
    )
    assert np.abs(places - 0.5 - oracle).max() < 0.02


def test_a_circular_fisheye_is_cut_to_a_usable_view():
    camera = Lens(100, 100, 200, 160, 400, 320, "OPENCV_FISHEYE", (0, 0, 0, 0)).pinhole(Similarity())
    assert 2 * math.degrees(math.atan(math.hypot(200, 160) / camera.fx)) == pytest.approx(MAX_DIAGONAL_DEGREES)


def test_a_polynomial_that_folds_back_is_cut_before_the_fold():
    places = undistortion_map(Lens(100, 100, 100, 100, 200, 200, "SIMPLE_RADIAL", (-0.4,)))
    assert (np.diff(places[..., 0].diagonal()) > 0).all()


@pytest.mark.parametrize(
    ("keys", "fisheye", "opencv"),
    [
        ({"k1": 0.1, "k2": 0.02, "k3": 0.03, "p1": 0.004, "p2": 0.005}, False, [0.1, 0.02, 0.004, 0.005, 0.03]),
        ({"distortion_params": [0.1, 0.02, 0.03, 0, 0.004, 0.005]}, False, [0.1, 0.02, 0.004, 0.005, 0.03]),
        ({"camera_model": "FULL_OPENCV", "k4": 0.1, "k6": 0.2}, False, [0, 0, 0, 0, 0, 0.1, 0, 0.2]),
        ({"camera_model": "OPENCV_FISHEYE", "k1": 0.1, "k4": 0.02}, True, [0.1, 0, 0, 0.02]),
        ({"is_fisheye": True, "k2": 0.1}, True, [0, 0.1, 0, 0]),
    ],
)
def test_distortion_keys_mean_what_opencv_means(tmp_path, keys, fisheye, opencv):
    (shot,) = read_capture(write_transforms(tmp_path, scattered_cameras(1), **keys)).shots
    ray, matrix = np.array([[[0.5, -0.3, 1]]]), np.array([[50.0, 0, 32], [0, 50, 24], [0, 0, 1]])
    project = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
    expected, _ = project(ray, np.zeros(3), np.zeros(3), matrix, np.array(opencv, float))
    np.testing.assert_allclose(shot.lens.project(ray[..., :2]), expected)


def test_absurd_distortion_is_refused(tmp_path):
    write_transforms(tmp_path, scattered_cameras(1), k1=1e4)
    assert_refused(lambda: read_capture(tmp_path), "00.png", "distortion")
