"""Levels of detail and hidden sides, against the same scene in full detail."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ns_instgs import editing
from ns_splat.scene import harmonics
from ns_splat.scene.camera import Camera
from ns_splat.scene.instanced import COLOUR, InstancedScene, Template
from ns_splat.scene.levels import levels_of
from ns_splat.scene.rendering import render
from ns_splat.scene.similarity import Similarity
from ns_splat.training.scoring import decibels
from shared_cuda.projection import REACH
from tests import scenes

COUNT = 4000
ORIGIN = np.array([5e5, 4e6, 100.0])


@functools.cache
def balls(size=0.05):
    """Two instances of a grey ball, which their offsets give opposite stripes. The second is turned and larger."""
    points = np.random.default_rng(0).normal(size=(COUNT, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    ball = scenes.laid(np.add(points, [0.5, 0, 0]), np.full((COUNT, 3), size), np.full((COUNT, 3), 0.5))
    offsets = np.zeros((2, 7, COUNT))
    offsets[0, COLOUR] = 0.4 / harmonics.DC * np.sin(3 * points.T)
    offsets[1] = -offsets[0]
    turn = Rotation.from_rotvec([1, 2, 0.5]).as_matrix()
    placements = [
        Similarity(translation=np.add(ORIGIN, [0, -1.8, 0])),
        Similarity(turn, np.add(ORIGIN, [0, 1.5, 0]), 1.3),
    ]
    return InstancedScene(replace(ball[:0], origin=ORIGIN), (Template.of(ball, placements, offsets),)).to("cpu")


def camera(eye, focal):
    return Camera.looking_at(ORIGIN + eye, ORIGIN, [0, 0, 1], focal, 96, 64)


def blended(rendering):
    return int((rendering.footprints[:, REACH] > 0).sum())


def psnr(found, wanted):
    return decibels(float((found.image - wanted.image)[wanted.alpha > 0.5].square().mean()))


@pytest.mark.parametrize(("eye", "share"), [([9, 0, 1], 0.8), ([-4, 3, -7], 0.8), ([0.5, -1.7, 0.1], 1)])
def test_far_sides_are_left_out_unless_they_are_seen_from_within(eye, share):
    scene = balls()
    found, wanted = (render(each, camera(eye, 150)) for each in (scene, replace(scene, full_detail=True)))
    assert blended(found) <= share * blended(wanted)
    assert psnr(found, wanted) > 37


def test_distant_instances_take_few_gaussians_and_keep_their_own_colours():
    scene = balls()
    far = camera([40, 0, 0], 130)
    found, whole = (render(each, far) for each in (scene, replace(scene, full_detail=True)))
    assert blended(found) < blended(whole) / 8
    fine = render(replace(scene, full_detail=True), far.resized(8 * far.width, 8 * far.height))
    image = fine.image.view(far.height, 8, far.width, 8, 3).mean(dim=(1, 3))
    supersampled = replace(whole, image=image, alpha=fine.alpha.view(far.height, 8, far.width, 8).mean(dim=(1, 3)))
    assert psnr(found, supersampled) > psnr(whole, supersampled)
    inside = supersampled.alpha > 0.9
    assert np.corrcoef(found.image[inside].flatten(), image[inside].flatten())[0, 1] > 0.8


def test_nothing_pops_during_a_zoom():
    pictures = [render(balls(), camera([40, 0, 0], focal)) for focal in np.geomspace(800, 30, 150)]
    counts = np.array([blended(picture) for picture in pictures])
    assert counts[0] > 30 * counts[-1]
    assert (counts[1:] / counts[:-1]).min() > 0.75  # A whole level at once would leave a quarter.


def test_scattered_gaussians_are_not_dropped_while_they_can_be_told_apart():
    scene = balls(size=0.002)
    found, wanted = (render(each, camera([9, 0, 1], 200)) for each in (scene, replace(scene, full_detail=True)))
    assert psnr(found, wanted) > 35


def test_a_move_keeps_the_levels_and_another_edit_does_not():
    scene = balls()
    edits = editing.moved(scene, 0, 1, Similarity(scale=1.0)), editing.removed(scene, 0, 0), scene
    moved, removed, original = (levels_of(each, each.templates[0]) for each in edits)
    assert moved is original is not removed
