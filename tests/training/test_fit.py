from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Points
from ns_splat.scene.rendering import render
from ns_splat.scene.similarity import Similarity
from ns_splat.training.fit import Fit
from ns_splat.training.recipe import Recipe
from ns_splat.training.targets import Targets
from tests.scenes import course_for, generated, moved, psnr, split


def test_training_reaches_the_budget_and_shows_views_that_it_never_saw(trained):
    gaussians, _, held_out = trained
    assert len(gaussians) == 1200
    assert gaussians.sh_degree == 3
    assert psnr(gaussians, held_out) > 27


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0.0), (30.0, 4.2e6)], ids=["millimetres", "survey"])
def test_units_axes_and_origin_do_not_matter(device, trained, scale, offset):
    frame = Similarity(Rotation.random(random_state=1).as_matrix(), np.array([1, 0.1, -1]) * offset, scale)
    photos, points = moved(*generated(), frame)
    train, held_out = split(photos)
    assert psnr(course_for(train, points, device).run(), held_out) > psnr(trained[0], trained[2]) - 1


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


@pytest.mark.parametrize("transparent", [True, False], ids=["transparent", "on black"])
def test_the_space_around_an_object_stays_empty(device, transparent):
    photos, points = generated(floor=False)
    train, held_out = split(photos)
    train = train if transparent else [replace(photo, alpha=None) for photo in train]
    alpha = render(course_for(train, points, device, budget=600).run(), held_out[1].camera).alpha.cpu().numpy()
    assert alpha[held_out[1].alpha == 0].mean() < (0.02 if transparent else 0.1)
    assert alpha[held_out[1].alpha == 255].mean() > 0.85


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


def test_a_faint_gaussian_stays_smaller_than_a_solid_one(device, trained):
    gaussians, train, _ = trained
    twins = gaussians[torch.zeros(2, dtype=torch.long)]
    twins.log_scales[:], twins.logit_opacities[:] = 9, torch.tensor([0.05, 0.95]).logit()
    fit = Fit(twins, Targets(train, device, 0), Recipe(), 2)
    fit.step(0, 0, 1e-6)
    faint, solid = fit.gaussians.log_scales.exp().amax(dim=1).tolist()
    nearest = min(np.linalg.norm(p.camera.centre - twins.origin - twins.means[0].cpu().numpy()) for p in train)
    assert 3 * faint < solid < 0.201 * nearest
