from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import binary_dilation
from scipy.spatial.transform import Rotation

from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Points
from ns_splat.scene.rendering import render
from ns_splat.scene.similarity import Similarity
from ns_splat.training.fit import Fit
from ns_splat.training.priors import size_limits, step_factors
from ns_splat.training.recipe import FROM_SEEDS, Recipe
from ns_splat.training.targets import Targets
from tests.scenes import course_for, generated, moved, psnr, split


def test_training_reaches_the_budget_and_shows_views_that_it_never_saw(trained):
    gaussians, _, held_out = trained
    assert len(gaussians) == 1200
    assert gaussians.sh_degree == 3
    assert psnr(gaussians, held_out) > 27


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0.0), (30.0, 4.2e6)], ids=["millimetres", "survey"])
def test_units_and_origin_do_not_matter(device, scale, offset):
    def trained_in(frame):
        photos, points = moved(*generated(), frame)
        train, held_out = split(photos)
        return psnr(course_for(train, points, device).run(), held_out)

    # Adam scales each coordinate's step apart, which favours this scene's own frame: its floor lies along two axes.
    turned = Similarity(Rotation.random(random_state=1).as_matrix())
    frame = replace(turned, translation=np.array([1, 0.1, -1]) * offset, scale=scale)
    assert trained_in(frame) > max(29, trained_in(turned) - 0.7)


def test_exposure_that_varies_is_not_built_into_the_splat(device, trained):
    _, train, held_out = trained
    gains = np.exp(np.random.default_rng(0).normal(size=(len(train), 1)) * 0.18)
    varied = [replace(p, rgb=(p.rgb * gain).clip(0, 255).astype("u1")) for p, gain in zip(train, gains, strict=True)]
    gaussians = course_for(varied, generated()[1], device).run()
    assert psnr(gaussians, held_out, "psnr_exposure_matched") > psnr(trained[0], held_out) - 1.5


def test_masked_pixels_teach_nothing(device, trained):
    _, train, held_out = trained
    spoiled = []
    for index, photo in enumerate(train):
        mask = np.ones(photo.rgb.shape[:2], bool)
        mask[10:45, 20:50] = index % 3 == 0
        mask &= index != 1
        spoiled.append(replace(photo, rgb=np.where(mask[..., None], photo.rgb, 255).astype("u1"), mask=mask))
    assert psnr(course_for(spoiled, generated()[1], device).run(), held_out) > psnr(trained[0], held_out) - 3


def on_backdrop(photo, colour):
    behind = (1 - photo.alpha[..., None] / 255) * colour
    return replace(photo, rgb=(photo.rgb + behind).round().clip(0, 255).astype("u1"), alpha=None)


@pytest.mark.parametrize("backdrop", [None, (0, 0, 0), (255, 255, 255), (30, 200, 60)], ids=str)
def test_the_space_around_an_object_stays_empty(device, backdrop):
    photos, points = generated(floor=False)
    truth = photos[8]
    train, held_out = split(photos if backdrop is None else [on_backdrop(photo, backdrop) for photo in photos])
    gaussians = course_for(train, points, device, budget=600).run()
    alpha = render(gaussians, truth.camera).alpha.cpu().numpy()
    assert alpha[truth.alpha == 0].mean() < 0.01
    assert alpha[truth.alpha == 255].mean() > 0.93
    assert psnr(gaussians, held_out) > 28


def test_masked_regions_collect_no_fog(device):
    photos, points = generated(floor=False)
    train, held_out = split(photos)
    masked = [replace(photo, alpha=None, mask=photo.alpha > 0) for photo in train]
    alpha = render(course_for(masked, points, device, budget=600).run(), held_out[1].camera).alpha.cpu().numpy()
    assert alpha[~binary_dilation(held_out[1].alpha > 0, iterations=3)].mean() < 0.02


@pytest.mark.parametrize("count", [0, 1])
def test_training_starts_without_points(device, trained, count):
    _, train, held_out = trained
    points = Points(np.zeros((count, 3)), np.zeros((count, 3), "u1"))
    assert psnr(course_for(train, points, device, steps=400).run(), held_out) > 21


def test_a_camera_that_sees_nothing_does_no_harm(device, trained):
    _, train, held_out = trained
    away = Camera.looking_at([0, 0, 30], [0, 1, 60], [0, 1, 0], 80, 72, 56)
    gaussians = course_for([*train, replace(train[0], camera=away)], generated()[1], device).run()
    assert all(torch.isfinite(tensor).all() for tensor in gaussians.parameters().values())
    assert psnr(gaussians, held_out) > psnr(trained[0], held_out) - 1.5


def test_a_gaussian_may_be_larger_the_farther_it_is_from_the_photos_that_show_it(trained):
    cameras = [Camera.looking_at([0, 0, z], [0, 0, 99], [0, 1, 0], 40, 40, 40) for z in (0, 20)]
    three = trained[0][:3].map(torch.clone)
    three.means[:] = three.means.new_tensor([[0, 0, 30], [0, 0, 60], [0, 0, -1]] - three.origin)
    assert size_limits(three, cameras, 50_000).exp()[:, 0].tolist() == pytest.approx([0.8, 3.2, 0.2], rel=1e-4)


def test_a_position_moves_in_proportion_to_the_two_longest_axes(trained):
    gaussians, train, _ = trained
    three = replace(gaussians[:3], log_scales=torch.tensor([[1.0, 1, 1], [1e-6, 1, 4], [0.5, 0.1, 0.5]]).log())
    assert step_factors(three).flatten().tolist() == pytest.approx([1, 2, 0.5], rel=1e-4)
    moves = []
    for recipe in (Recipe(), FROM_SEEDS):
        fit = Fit(gaussians.map(torch.clone), Targets(train, gaussians.means.device, 0), recipe, len(gaussians))
        fit.step(0, 0.0, 0.001)
        moves.append(fit.gaussians.means - gaussians.means)
    assert moves[0].abs().max() > 1e-3
    assert torch.allclose(moves[1], step_factors(gaussians) * moves[0], atol=1e-5)
