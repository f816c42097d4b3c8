"""What makes a splat hold up away from its photos, on a ray-traced walk around a hut under a sky."""

import copy
import functools
from dataclasses import replace

import numpy as np
import pytest
import torch

from ns_splat.demo.tracing import Solid, Thing, photograph
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere, is_sky
from ns_splat.scene.photo import Points
from ns_splat.scene.rendering import render
from ns_splat.training.backdrop import backdrop_of
from ns_splat.training.consensus import Consensus
from ns_splat.training.course import Course
from ns_splat.training.coverage import seen_share
from ns_splat.training.exposure import Exposure
from ns_splat.training.seeding import seed_gaussians
from ns_splat.training.targets import Targets
from tests.scenes import course_for, generated, laid, psnr

WAVES = np.random.default_rng(0).normal(size=(3, 4, 3)) * 2
GROUND, SKY = 1, 3  # labels


def mottled(colour):
    return lambda points: colour + 0.05 * np.sin(np.einsum("ni,cji->ncj", points, WAVES)).sum(axis=-1)


THINGS = [
    Thing([Solid("drum", (0, 0, -1), (9, 9, 1), mottled((0.3, 0.45, 0.2)))]),
    Thing([Solid("box", (0, 0, 0.6), 0.6, mottled((0.7, 0.3, 0.25)))]),
    Thing([Solid("ball", (0, 0, 0), 5000, lambda points: (0.5, 0.65, 0.9) + 0.08 * np.sin(points[:, :1] / 900))]),
]


def seen_from(eye):
    camera = Camera.looking_at(eye, (0, 0, 0.6), (0, 0, 1), 100.0, 120, 90)
    return photograph(str(eye), THINGS, camera, samples=1)


@functools.cache
def walk():
    random = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    views = [seen_from((4 * np.cos(angle), 4 * np.sin(angle), 1.33)) for angle in angles]
    picks = [(sight, random.choice(np.flatnonzero(sight.labels != SKY), 30)) for _, sight in views]
    positions = np.vstack([sight.points[rows] for sight, rows in picks])
    colours = np.vstack([255 * sight.colours[rows] for sight, rows in picks]).astype("u1")
    return [photo for photo, _ in views], Points(positions, colours)


def hut_course(photos, **changes):
    course = course_for(photos, walk()[1], steps=400, budget=4000)
    course.stages = [replace(course.stages[0], recipe=replace(course.stages[0].recipe, **changes))]
    return course


@functools.cache
def hut():
    return hut_course(walk()[0]).run()


def from_above(gaussians):
    """The PSNR on the ground from well above the walk, and the share of that ground which is gaps."""
    views = [seen_from(eye) for eye in ((3, 1, 4), (-2, 3, 3.5), (0.5, -4, 5))]
    photos = [replace(photo, mask=(sight.labels == GROUND).reshape(90, 120)) for photo, sight in views]
    near = gaussians[torch.from_numpy(~is_sky(gaussians.numpy()))]
    return psnr(gaussians, photos), 1 - np.mean([render(near, p.camera).alpha[p.mask].mean() for p in photos])


def test_stereo_lays_flat_seeds_on_the_ground_between_the_points():
    photos, points = walk()
    seeds = seed_gaussians(points, photos, 4000, seed=0).numpy()
    flat = seeds[np.ptp(seeds.log_scales, axis=1) > 1]
    ground = flat[(np.abs(flat.means[:, :2]).max(axis=1) > 1) & (np.linalg.norm(flat.means, axis=1) < 6)]
    assert len(ground) > 300
    assert np.quantile(np.abs(ground.means[:, 2]), 0.8) < 0.1


def test_the_sky_lies_far_behind_the_scene_and_sets_no_size():
    gaussians = hut()
    photo, sight = seen_from((6, 2, 1.5))
    sky = (sight.labels == SKY).reshape(90, 120)
    assert np.quantile(render(gaussians, photo.camera, with_depth=True).depth[sky], 0.1) > 50
    assert psnr(gaussians, [replace(photo, mask=sky)]) > 24
    assert bounding_sphere(gaussians.numpy().means)[1] < 12
    assert 50 < is_sky(gaussians.numpy()).sum() < 0.1 * len(gaussians)


def test_the_ground_holds_up_from_above_and_virtual_views_close_its_gaps():
    decibels, gaps = from_above(hut())
    assert decibels > 23
    assert gaps < 0.98 * from_above(hut_course(walk()[0], virtual_views=False).run())[1]


def test_a_passer_by_leaves_no_ghost_and_a_resumed_run_masks_it_too():
    photos = list(walk()[0])
    clean = photos[5]
    pixels = clean.rgb.copy()
    pixels[50:80, 20:36] = (230, 220, 40)
    photos[5] = replace(clean, rgb=pixels)
    behind = replace(clean, mask=(pixels != clean.rgb).any(axis=2))
    course = hut_course(photos)
    while course.step < 330:
        course.advance()
    resumed = Course(course.gaussians, course.targets, course.stages, 1, course.budget)
    resumed.load_state_dict(copy.deepcopy(course.state_dict()))
    assert psnr(course.run(), [behind]) > 26
    assert torch.equal(resumed.run().means, course.gaussians.means)


def test_a_thing_that_the_splat_still_lacks_is_not_taken_for_a_passer_by():
    ball = Thing([Solid("ball", (1.6, 0, 0.35), 0.35, mottled((0.2, 0.3, 0.9)))])
    photos = [photograph("", [*THINGS, ball], photo.camera, samples=1)[0] for photo in walk()[0]]
    targets = Targets(photos, torch.device("cpu"), seed=0)
    consensus = Consensus(targets, hut())
    consensus.update(hut(), Exposure([photo.camera for photo in photos], 4.0, targets.device))
    masked = [consensus.without_transients(index, targets.get(index)).mask is not None for index in range(len(photos))]
    assert sum(masked) <= 2


def test_a_sky_that_shows_faintly_through_a_surface_leaves_its_depth_alone():
    means = np.array([[0, 0, 5.0], [0, 0, 5], [0, 0, 5], [0, 0, 300]])
    scales = np.array([[1.0], [1], [1], [200]]).repeat(3, axis=1)
    gaussians = laid(means, scales, np.ones((4, 3)), logit_opacity=0.5).to("cpu")
    depth = render(gaussians, Camera.looking_at((0, 0, 0), (0, 0, 1), (0, 1, 0), 20, 41, 41), with_depth=True).depth
    assert [depth[20, 20], depth[0, 0]] == pytest.approx([5, 300])


def test_the_seen_share_counts_only_what_training_cameras_saw():
    photos = walk()[0]
    cameras = [photo.camera for photo in photos]
    assert seen_share(hut(), photos[:1], cameras[1:]) > 0.9
    assert seen_share(hut(), photos[:1], cameras[10:11]) < 0.5


def test_black_is_a_backdrop_even_where_the_subject_leaves_the_picture():
    black_sky = [replace(p, rgb=np.where(np.arange(90)[:, None, None] < 20, np.uint8(0), p.rgb)) for p in walk()[0]]
    assert backdrop_of(black_sky).tolist() == [0, 0, 0]


def test_a_sky_or_a_plain_floor_is_no_backdrop():
    white_sky = [replace(p, rgb=np.where(np.arange(90)[:, None, None] < 70, np.uint8(255), p.rgb)) for p in walk()[0]]
    assert backdrop_of(white_sky) is None
    assert backdrop_of(generated()[0]) is None
