"""The first view of a splat."""

import numpy as np
import pytest

from ns_splat.files.splats import read_splat
from ns_splat.scene.camera import Camera
from ns_splat.scene.overview import overview, viewpoint_of
from tests import scenes
from tests.showing.exhibits import UP, ball, on_sphere


def share_in_view(points, view):
    """The least share of the points that a picture holds, on a desktop or a phone, anywhere around the orbit."""
    sizes = [(160, 90), (90, 190)]
    return min(view.orbited(angle).camera(*size).sees(points).mean() for angle in range(6) for size in sizes)


def test_a_sky_changes_no_framing():
    plain = overview(ball().to("cpu"), UP)
    under_sky = overview(ball(sky=100).to("cpu"), UP)
    assert under_sky.distance == pytest.approx(plain.distance, rel=0.02)
    assert np.linalg.norm(under_sky.pivot) < 0.05
    assert share_in_view(ball().means, under_sky) == 1


@pytest.mark.parametrize("name", ["bonsai.sog", "robot-head.spz"])
def test_an_object_stays_in_the_picture_and_fills_it(data, name):
    gaussians = read_splat(data / "splats" / name)
    view = overview(gaussians.to("cpu"), np.array([0.0, -1, 0]))
    points = gaussians.means[::20]
    assert share_in_view(points, view) > 0.99
    assert np.ptp(np.quantile(view.camera(100, 100).project(points)[0], [0.005, 0.995], axis=0), axis=0).max() > 60


def test_a_room_is_seen_from_inside():
    walls = 6 * on_sphere(300, 1)
    furniture = np.random.default_rng(0).uniform(-1.5, 1.5, (2000, 3))
    sizes = np.repeat([1.0, 0.03], [300, 2000])[:, None] * np.ones(3)
    room = scenes.laid(np.vstack([walls, furniture]), sizes, np.full((2300, 3), 0.5))
    assert np.linalg.norm(overview(room.to("cpu"), UP).eye) < 6


def test_a_photo_straight_down_keeps_its_heading():
    photo = Camera.looking_at([0, 0, 5], [0, 0, 0], [1, 1, 0], 50.0, 64, 48)
    shown = viewpoint_of(photo, ball().means, UP).camera(64, 48)
    assert np.allclose(shown.camera_from_world.rotation, photo.camera_from_world.rotation, atol=0.04)
    assert np.linalg.norm(viewpoint_of(photo, ball().means, UP).pivot) < 0.25
    assert shown.fy == pytest.approx(photo.fy)
    assert viewpoint_of(photo, ball().means, UP).camera(20, 64).fy == pytest.approx(photo.fy)  # A phone shows no more.
