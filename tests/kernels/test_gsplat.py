"""The back end that gsplat and torch serve, against the CPU's. Without a GPU, gsplat's kernels have a stand-in."""

import math
from dataclasses import replace

import pytest
import torch

from shared_cuda import Adam, Parameters, backends, lift, rasterise
from shared_cuda.projection import ABSGRAD, REACH
from shared_cuda.self_check import check_backend
from tests.kernels import test_adam, test_instancing, test_loss, test_neighbours, test_rasterise
from tests.kernels.conftest import gpu_served_by
from tests.kernels.reference import moved, random_scene
from tests.kernels.test_rasterise import leaves, probe

pytest.importorskip("gsplat")
pytest.importorskip("pytorch_msssim")


@pytest.fixture(params=["stand_in", "compiled"])
def device(request):
    if request.param == "stand_in":
        from tests.kernels import gsplat_on_cpu

        with gsplat_on_cpu.installed(), backends.using("gsplat"):
            yield torch.device("cpu")
    else:
        yield from gpu_served_by("gsplat")


def assert_agrees(function, device, tolerance=0.01):
    """gsplat drops the Gaussian that would finish a pixel, and those just outside the picture, so it is not exact."""
    found = function(device)
    with backends.using("baseline"):
        expected = function(torch.device("cpu"))
    for mine, theirs in zip(found, expected, strict=True):
        assert (mine.cpu() - theirs).norm() <= tolerance * theirs.norm()


def test_it_passes_the_self_check(device):
    with torch.inference_mode():
        check_backend("gsplat", device)


@pytest.mark.parametrize(("antialiased", "channels"), [(False, None), (True, None), (False, 6), (False, 35)])
def test_pictures_and_gradients(device, antialiased, channels):
    def results(device):
        parameters, view = random_scene(4, 50, 35, 20, antialiased=antialiased)
        parameters.logit_opacities.clamp_(max=1)[7] = 12
        parameters.means[0, 0], parameters.log_scales[1] = math.nan, 500
        scene = moved(parameters, view, device)
        values = torch.rand(51, channels or 3, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
        found = rasterise(*scene, features=values[1:] if channels else None, background=values[0], with_depth=True)
        outputs = (found.image, found.alpha, found.depth * found.alpha)
        probe(0, *outputs).backward()
        return [*outputs, values.grad, *(leaf.grad for leaf in leaves(*scene))]

    assert_agrees(results, device)


def test_lifting(device):
    @torch.inference_mode()
    def results(device):
        values = torch.rand(20, 35, 34, generator=torch.Generator().manual_seed(0))
        return [lift(*moved(*random_scene(5, 50, 35, 20), device), values.to(device))]

    assert_agrees(results, device)


def test_steps_inside_the_backward_pass(device):
    def results(device):
        start, view = random_scene(6, 50, 35, 20, coefficients=4)
        parameters = Parameters(*(tensor.to(device).clone() for tensor in start))
        view = replace(view, camera_from_world=view.camera_from_world.to(device))
        adam = Adam(test_adam.RATES, {"sh": 0.02}, epsilon=1.0)
        for _ in range(2):
            rasterise(parameters, view, optimiser=adam).image.square().sum().backward()
        return [new.cpu() - old for new, old in zip(parameters, start, strict=True)]

    assert_agrees(results, device)


def test_the_estimated_absgrad_is_close_to_the_true_one(device):
    def results(device):
        found = rasterise(*moved(*random_scene(7, 60, 40, 30), device))
        found.footprints.retain_grad()
        probe(0, found.image).backward()
        assert not found.footprints.grad[found.footprints[:, REACH] == 0].any()
        return [found.footprints.grad[:, ABSGRAD]]

    assert_agrees(results, device, tolerance=0.15)


def test_instances(device):
    def results(device):
        parameters, view = random_scene(8, 10, 35, 20, coefficients=4)
        template = test_instancing.leaves(test_instancing.random_template(8, view, coefficients=4, spread=0.3), device)
        found = rasterise(*moved(parameters, view, device), instances=[test_instancing.instances_of(*template)])
        probe(0, found.image).backward()
        return [found.image, *(leaf.grad for leaf in template)]

    assert_agrees(results, device)


test_adam_matches_torch = test_adam.test_steps_match_torch
test_unseen_gaussians = test_adam.test_unseen_gaussians_coast
test_loss_and_gradient = test_loss.test_loss_and_gradient_match_plain_torch
test_small_pictures = test_loss.test_a_picture_smaller_than_the_window_has_l1_alone
test_neighbours_from_scipy = test_neighbours.test_neighbours_match_brute_force
test_empty_views = test_rasterise.test_a_view_that_sees_nothing_gives_the_background_and_zero_gradients
