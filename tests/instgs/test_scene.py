"""The instanced scene: its rounding, its expansion and its edits."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ns_instgs import editing
from ns_splat.scene import harmonics
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.instanced import InstancedScene, Template
from ns_splat.scene.similarity import Similarity
from tests.files.splat_builders import assert_same, random_splat
from tests.instgs.builders import picture, random_scene


@pytest.mark.parametrize(("seed", "origin"), [(0, (0, 0, 0)), (1, (5e5, 4e6, 100.0))])
@pytest.mark.parametrize("background", [0, 60])
def test_it_looks_like_its_expansion(seed, origin, background):
    scene = replace(random_scene(seed, origin, background), full_detail=True)
    found, whole = picture(scene, origin), scene.expanded()
    assert len(whole) == len(scene) == background + 3 * 70 + 2 * 41
    assert np.abs(found - picture(scene.background, origin)).mean() > 0.005
    assert np.abs(found - picture(whole, origin)).max() < 5e-3


def test_rounding_is_within_half_a_step():
    splat, offsets = random_splat(), np.random.default_rng(0).uniform(-1, 1, (2, 7, 300))
    template = Template.of(splat, [Similarity()] * 2, offsets)
    splat.means[...] += offsets[1, :3].T
    splat.sh[:, :, 0] += offsets[1, 3:6].T
    splat.logit_opacities[...] += offsets[1, 6]
    assert_same(template.gaussians(1), splat, (0.0041, 1e-4, 1e-4, 0.0011, 0.0041, 0.0032))


def test_its_bytes_are_those_that_the_kernels_are_given():
    scene = random_scene().to("cpu")
    for template, held in zip(scene.templates, scene.instances, strict=True):
        tensors = [*held.shapes, *held.harmonics, *held.offsets, held.world_from_template]
        assert template.nbytes == sum(tensor.nbytes for tensor in tensors)
        assert np.shares_memory(held.offsets.values.numpy(), template.offsets.values)


def colours(template, instance):
    return 0.5 + harmonics.DC * template.gaussians(instance).sh[:, :, 0]


def test_every_instance_follows_a_new_colour_and_keeps_its_pattern():
    scene, rgb = random_scene(), np.array([0.8, 0.4, 0.1])
    old, new = scene.templates[0], editing.recoloured(scene, 0, rgb).templates[0]
    for index in range(3):
        assert np.allclose(colours(new, index), colours(new, index)[:, :1] * rgb / rgb[0], atol=0.01)
        assert np.corrcoef(colours(old, index)[:, 1], colours(new, index)[:, 1])[0, 1] > 0.85


def test_paint_is_as_bright_as_asked_whatever_is_too_small_to_show():
    splat, rgb = random_splat(300, 0), [0.5, 0.3, 0.1]
    splat.sh[:100], splat.sh[100:] = 1.0, -3.0
    splat.logit_opacities[100:] = -9
    offsets = np.zeros((2, 7, 300))
    offsets[1, 3:6] = -1.5
    scene = InstancedScene(splat[:0], (Template.of(splat, [Similarity()] * 2, offsets),))
    painted = editing.recoloured(scene, 0, rgb).templates[0]
    assert np.allclose([colours(painted, index)[:100] for index in range(2)], rgb, atol=0.02)


def test_every_instance_follows_a_new_template():
    scene, far = random_scene(), random_splat(500, 0, 9).transformed(Similarity(translation=np.full(3, 1e6), scale=30))
    old, new = scene.templates[1], editing.replaced(scene, 1, far).templates[1]
    assert len(new) == 500 and new.placements == old.placements
    (middle, radius), (new_middle, new_radius) = (
        bounding_sphere(old.gaussians().means),
        bounding_sphere(new.gaussians(1).means),
    )
    assert np.allclose([*middle, radius], [*new_middle, new_radius], atol=0.01)


def test_moving_adding_and_removing():
    scene = random_scene(background=0)
    scene, untouched = InstancedScene(scene.background, scene.templates[:1]), picture(scene)
    change = Similarity(Rotation.from_rotvec([0.3, 0.5, 1]).as_matrix(), np.array([0.5, 0, 0.2]), 1.2)
    moved = editing.moved(scene, 0, 1, change)
    assert_same(moved.expanded()[70:140], scene.expanded()[70:140].transformed(change), [1e-5] * 6)
    assert_same(moved.expanded()[140:], scene.expanded()[140:])
    twin = editing.added(scene, 0, [moved.templates[0].placements[1]], like=1)
    assert np.allclose(picture(editing.removed(twin, 0, 1)), picture(moved), atol=1e-5)
    for _ in range(3):
        scene = editing.removed(scene, 0, 0)
    assert scene.templates == () and not picture(scene).any()
    assert np.array_equal(untouched, picture(random_scene(background=0)))


def test_tints_tell_instances_apart():
    tinted = editing.tinted(random_scene())
    means = np.array([colours(each, index).mean(axis=0) for each in tinted.templates for index in range(2)])
    assert (np.linalg.norm(means[:, None] - means, axis=2) + np.eye(4)).min() > 0.2
