"""Both ways to reach a budget."""

import math

import pytest
import torch

from ns_splat.training import mcmc
from ns_splat.training.course import Stage
from ns_splat.training.recipe import Recipe
from shared_cuda import Adam
from tests.scenes import course_for, generated, psnr


def grown(photos, device, strategy, **sizes):
    course = course_for(photos, generated()[1], device, **sizes)
    course.stages = [Stage("train", Recipe(strategy=strategy))]
    return course.run()


@pytest.mark.parametrize("strategy", ["gradient", "mcmc"])
@pytest.mark.parametrize("steps", [1, 2, 7])
def test_even_the_shortest_run_meets_its_budget(device, strategy, steps):
    gaussians = grown(generated()[0], device, strategy, steps=steps, budget=9001)
    assert len(gaussians) == 9001
    assert all(values.isfinite().all() for values in gaussians.parameters().values())


def test_mcmc_learns_views_that_it_never_saw(device, trained):
    _, train, held_out = trained
    assert psnr(grown(train, device, "mcmc"), held_out) > 25


@pytest.mark.parametrize(("opacity", "copies"), [(0.1, 2), (0.6, 3), (0.98, 9)])
def test_relocated_copies_follow_the_closed_form(trained, opacity, copies):
    """Equation 9 of 3DGS-MCMC."""
    pair = trained[0][:2].map(torch.clone)
    pair.logit_opacities[:] = torch.tensor([1e-4, opacity]).logit()
    result, rows, shared = mcmc.relocated(pair, torch.tensor([0, 1.0]), copies, seed=0)
    part = 1 - (1 - opacity) ** (1 / copies)
    terms = (math.comb(i, k) * (-part) ** k * part / math.sqrt(k + 1) for i in range(copies) for k in range(i + 1))
    assert rows.tolist() == [1] * copies and shared.all()
    assert result.logit_opacities.sigmoid().tolist() == pytest.approx([part] * copies, rel=1e-3)
    assert torch.allclose(result.log_scales, pair.log_scales[1] + math.log(opacity / sum(terms)), atol=2e-3)


def test_noise_moves_only_faint_gaussians(trained):
    gaussians = trained[0].map(torch.clone)
    gaussians.logit_opacities[:600], gaussians.logit_opacities[600:] = -6, 0
    mcmc.add_noise(gaussians, 1.0, 3.0, seed=0)
    moved = (gaussians.means != trained[0].means).any(dim=1)
    assert moved[:600].all() and not moved[600:].any()


def test_the_regulariser_equals_a_step_on_the_penalty(trained):
    ours, theirs = trained[0].map(torch.clone), trained[0].logit_opacities.clone().requires_grad_()
    adam, oracle = Adam({"logit_opacities": 0.1}), torch.optim.Adam([theirs], 0.1, eps=1e-15)
    for step in range(6):
        if step:  # Before Adam's first step there are no moments to add to.
            mcmc.penalise(ours, adam, 3.0)
        ours.logit_opacities.grad = torch.zeros_like(theirs)
        adam.step({"logit_opacities": ours.logit_opacities})
        oracle.zero_grad()
        (bool(step) * 0.001 * theirs.sigmoid().mean()).backward()
        oracle.step()
    assert torch.allclose(ours.logit_opacities, theirs, atol=5e-3)
    assert (ours.logit_opacities < trained[0].logit_opacities).float().mean() > 0.99
