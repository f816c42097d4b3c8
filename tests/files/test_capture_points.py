from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from ns_splat.files.captures import find_points, load_photos, read_capture
from ns_splat.files.captures.matching import choose_pairs, detect
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity
from tests.files.capture_builders import ECEF


@pytest.fixture(scope="module")
def photos():
    """A mottled floor at z = 0, red where x < 0, from 3 units up. A pixel covers about 0.015 units."""
    noise = np.random.default_rng(0).integers(60, 256, size=(100, 100), dtype=np.uint8)
    texture = np.dstack([cv2.resize(noise, (800, 800), interpolation=cv2.INTER_CUBIC)] * 3)
    texture[:, :400, 2] = 0
    x, y = np.meshgrid(np.arange(200) + 0.5, np.arange(150) + 0.5)
    photos = []
    for index, across in enumerate(np.linspace(-1, 1, 4)):
        camera = Camera.looking_at([across, -0.5, 3], [0, 0, 0], [0, 1, 0], 200, 200, 150)
        rays = np.dstack([(x - 100) / 200, (y - 75) / 200, np.ones_like(x)]) @ camera.camera_from_world.rotation
        places = (camera.centre - rays * 3 / rays[..., 2:])[..., :2] * 100 + 399.5
        photos.append(Photo(str(index), camera, cv2.remap(texture, places.astype(np.float32), None, cv2.INTER_LINEAR)))
    return photos


@pytest.mark.parametrize("world_from_floor", [Similarity(), Similarity(translation=ECEF), Similarity(scale=3e-4)])
def test_points_lie_on_the_surface_in_any_coordinates(photos, world_from_floor):
    points = find_points([replace(photo, camera=photo.camera.transformed(world_from_floor)) for photo in photos])
    x, _, z = world_from_floor.inverse().apply(points.positions).T
    assert len(z) > 200
    assert abs(np.median(z)) < 0.003 and np.percentile(np.abs(z), 95) < 0.05
    assert (points.rgb[x < -0.05, 2] == 0).all() and (points.rgb[x > 0.05, 2] > 0).all()


def test_the_same_photos_give_the_same_points(photos):
    assert np.array_equal(find_points(photos).positions, find_points(photos).positions)


def test_a_smaller_search_finds_the_same_surface(photos):
    large = [Photo(one.name, one.camera.resized(400, 300), cv2.resize(one.rgb, (400, 300))) for one in photos]
    assert [detect(large[0], pixels).camera.width for pixels in (1, 67_500, np.inf)] == [231, 300, 400]
    z = find_points(large, pixels=1).positions[:, 2]
    assert len(z) > 200 and np.percentile(np.abs(z), 95) < 0.05


def test_masked_pixels_give_no_points(photos):
    points = find_points([replace(photo, mask=photo.rgb[..., 2] > 0) for photo in photos])
    assert len(points.positions) > 50 and points.positions[:, 0].min() > -0.05


def test_without_texture_or_parallax_there_are_none(photos):
    blank = [replace(photo, rgb=np.zeros_like(photo.rgb)) for photo in photos]
    for hopeless in ([], photos[:1], photos[:1] * 3, blank):
        points = find_points(hopeless)
        assert points.positions.shape == points.rgb.shape == (0, 3)


def test_work_is_bounded_and_spread_over_a_long_walk():
    cameras = [Camera.looking_at([x, 0, 0], [x, 1, 0], [0, 0, 1], 50, 64, 48) for x in range(3000)]
    pairs = np.array(choose_pairs(cameras, 64))
    assert len(pairs) <= 256 and np.ptp(pairs) == 2999 and np.ptp(pairs, axis=1).max() < 20


def test_points_agree_with_colmap_on_real_photos(data):
    capture = read_capture(data / "fountain")
    points = find_points(load_photos(capture.shots[3:7], 100_000)).positions
    distances, _ = KDTree(capture.points.positions).query(points)
    depths = capture.shots[5].camera.project(points)[1]
    assert len(points) > 300 and np.percentile(distances / depths, 90) < 0.02
