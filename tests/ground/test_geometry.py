from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ns_ground.correspondences import Correspondences
from ns_ground.features.patches import tops, turned
from ns_ground.initialisation import solvers
from ns_ground.options import InitialisationOptions, Options
from ns_splat.align.distances import degrees_between, distance_between
from ns_splat.scene.similarity import Similarity
from tests.ground.rooms import HEIGHT, WIDTH, Room, any_frame, is_accurate


def matched(true, seed, wrong=0.0, world_from_room=None):
    """Cameras in the source's frame, and a group of correspondences for each."""
    random, cameras, groups = np.random.default_rng(seed), [], []
    for index, photo in enumerate(Room().walk(20)):
        pixels = random.uniform(0, [WIDTH, HEIGHT], (200, 2))
        points = (world_from_room or Similarity()).apply(Room().hits(photo.camera, pixels))
        pixels = np.where(random.random((200, 1)) < wrong, random.permutation(pixels), pixels)
        cameras.append(photo.camera.transformed(true.inverse()))
        groups.append(Correspondences.of(index, cameras[-1], pixels + random.normal(0, 0.3, (200, 2)), points, 2.0))
    return cameras, groups


@pytest.mark.parametrize("seed", range(3))
def test_pose_and_scale_are_found_among_mostly_wrong_matches(seed):
    cameras, groups = matched(true := any_frame(seed), seed, wrong=0.7)
    assert is_accurate(solvers.pose_and_scale(cameras, groups, Options(seed=seed))[0], true)


@pytest.mark.parametrize("scale", [0.05, 20.0])
def test_a_scale_far_from_one_is_found(scale):
    """Only the minimal solver can reach it: a fit from the scale 1 cannot."""
    cameras, groups = matched(true := replace(any_frame(0), scale=scale), 0, wrong=0.5)
    options = Options(initialisation=InitialisationOptions(samples=2))
    assert is_accurate(solvers.pose_and_scale(cameras, groups, options)[0], true)


@pytest.mark.parametrize("world", [Similarity(translation=np.array([5e5, 5e6, 400])), Similarity(scale=1e-4)])
def test_the_solver_does_not_mind_the_world_s_units_or_origin(world):
    cameras, groups = matched(true := any_frame(4), 4, 0.5, world)
    assert is_accurate(world.inverse() @ solvers.pose_and_scale(cameras, groups, Options())[0], true)


def test_no_matches_give_no_start():
    cameras, groups = matched(any_frame(0), 0)
    assert solvers.pose_and_scale(cameras, [group[:0] for group in groups], Options()) == []
    assert solvers.pose_and_scale(cameras, [group[:3] for group in groups], Options()) == []


def test_cameras_in_a_line_are_aligned_without_the_one_that_is_wrong():
    true, cameras = any_frame(1), [Room().photo("", (0, 0.3 * k, 0), 5 * k).camera for k in range(4)]
    poses = [camera.camera_from_world for camera in cameras]
    poses[0] = Similarity(Rotation.from_rotvec([0, 2, 0]).as_matrix()) @ poses[0]
    found = solvers.align_cameras([camera.transformed(true.inverse()) for camera in cameras], poses)
    assert degrees_between(found, true) < 1e-6 and distance_between(found, true, np.eye(3)) < 1e-9


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_turned_photo_shows_each_point_where_its_camera_projects_it(quarters):
    photo = Room().walk(0)[0]
    photo = replace(photo, camera=replace(photo.camera, cx=90.0, fy=160.0))
    pixels = np.random.default_rng(0).integers(0, [WIDTH, HEIGHT], (50, 2))
    after = turned(photo, quarters)
    columns, rows = after.camera.project(Room().hits(photo.camera, pixels + 0.5))[0].astype(int).T
    assert np.array_equal(after.rgb[rows, columns], photo.rgb[pixels[:, 1], pixels[:, 0]])
    np.testing.assert_allclose(tops(after.camera)[0], tops(photo.camera)[quarters], atol=1e-12)
