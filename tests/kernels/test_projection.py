"""Projection and colour against gsplat's torch functions, which we did not write."""

from dataclasses import replace

import pytest
import torch

from shared_cuda import Parameters, projection
from tests.kernels.reference import assert_close, moved, random_scene

oracle = pytest.importorskip("gsplat.cuda._torch_impl")


def gsplat_projection(parameters, view):
    pose = torch.cat([view.camera_from_world, torch.eye(4)[3:]])
    intrinsics = torch.tensor([[view.fx, 0, view.cx], [0, view.fy, view.cy], [0, 0, 1]], dtype=pose.dtype)
    covariances, _ = oracle._quat_scale_to_covar_preci(parameters.wxyz, parameters.log_scales.exp(), True, False)
    _, centres, depths, conics, compensation = oracle._fully_fused_projection(
        parameters.means, covariances, pose[None], intrinsics[None], view.width, view.height, calc_compensations=True
    )
    opacities = parameters.logit_opacities.sigmoid() * (compensation[0] if view.antialiased else 1)
    rays = parameters.means - pose.inverse()[:3, 3]
    colours = (oracle._spherical_harmonics(3, rays, parameters.sh.mT) + 0.5).clamp_min(0)
    return centres[0], conics[0], opacities, depths[0], colours


@pytest.mark.parametrize("antialiased", [False, True])
def test_values_and_gradients_match_gsplat(device, antialiased):
    parameters, view = random_scene(11, count=203, antialiased=antialiased)
    parameters.logit_opacities.clamp_(max=6)
    ours, theirs = moved(parameters, view, device), moved(parameters, view, dtype=torch.float64)
    footprints, colours = projection.project(*ours)
    x, y, a, shear, d, opacities, depths, reach = footprints.unbind(1)
    conics = torch.stack([a * a, -a * a * shear, (a * shear) ** 2 + d * d], dim=1)
    drawn = (reach > 0).cpu()
    assert 100 < drawn.sum() < 203
    generator = torch.Generator().manual_seed(0)
    found = (torch.stack([x, y], dim=1), conics, opacities, depths, colours)
    for mine, expected in zip(found, gsplat_projection(*theirs), strict=True):
        mine, expected = mine.cpu()[drawn], expected[drawn]
        assert_close(mine, expected, 1e-5)
        weights = torch.randn(mine.shape, generator=generator) / expected.detach().abs().max()
        ((mine * weights).sum() + (expected * weights).sum()).backward(retain_graph=True)
    for mine, expected in zip(ours[0], theirs[0], strict=True):
        assert_close(mine.grad, expected.grad, 1e-4)
    assert_close(ours[1].camera_from_world.grad[:, 3], theirs[1].camera_from_world.grad[:, 3], 1e-4)


@pytest.mark.parametrize("scale", [0.3, 1.0, 4.0])
def test_a_gaussian_past_the_edge_is_drawn_or_not_whatever_lies_beside_it_in_memory(device, scale):
    """The CPU skips whole vectors of Gaussians that are far out of view."""
    parameters, view = random_scene(11, count=1500, coefficients=1)
    pose = view.camera_from_world * torch.tensor([scale, scale, scale, 1])
    shifts = torch.linspace(-4, 3, 1500)[:, None]
    parameters = parameters._replace(means=parameters.means / scale, log_scales=parameters.log_scales + shifts)
    parameters.logit_opacities.fill_(9)
    parameters, view = moved(parameters, replace(view, camera_from_world=pose, cx=-5.0, width=9, height=7), device)
    rows = torch.arange(1500, device=device).repeat_interleave(16)
    alone = projection.project(Parameters(*(tensor[rows] for tensor in parameters)), view)[0][::16]
    rows.view(-1, 2)[:, 1] = alone.any(dim=1).nonzero()[0, 0]
    in_company = projection.project(Parameters(*(tensor[rows] for tensor in parameters)), view)[0][::16]
    assert 100 < in_company.any(dim=1).sum() < 1400
    assert torch.equal(alone, in_company)
