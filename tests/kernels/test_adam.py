import pytest
import torch

from shared_cuda import Adam, Parameters, rasterise
from shared_cuda.projection import REACH
from tests.kernels.reference import assert_close, moved, random_scene

RATES = dict(zip(Parameters._fields, (1e-3, 2e-3, 3e-3, 4e-3, 5e-3), strict=True))


@pytest.mark.parametrize("shape", [(1,), (1237, 3, 4)])
def test_steps_match_torch(device, shape):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(shape, generator=generator)
    mine = start.to(device).clone().requires_grad_()
    leading, rest = start[..., :1].clone().requires_grad_(), start[..., 1:].clone().requires_grad_()
    adam = Adam({"x": 0.01}, {"x": 0.1}, epsilon=1e-3)
    oracle = torch.optim.Adam([{"params": [leading], "lr": 0.1}, {"params": [rest], "lr": 0.01}], eps=1e-3)
    for _ in range(5):
        gradient = torch.randn(shape, generator=generator)
        mine.grad, leading.grad, rest.grad = gradient.to(device), gradient[..., :1].clone(), gradient[..., 1:].clone()
        adam.step({"x": mine})
        oracle.step()
    assert mine.grad is None
    assert_close(mine.cpu() - start, torch.cat([leading, rest], dim=-1) - start, 1e-4)


@pytest.mark.parametrize("coefficients", [1, 4, 9, 16])
def test_a_step_inside_the_backward_pass_equals_one_after_it(device, coefficients):
    scene = random_scene(12, count=77, coefficients=coefficients)
    (inside, view), (after, _) = moved(*scene, device), moved(*scene, device)
    fused, plain = (Adam(RATES, {"sh": 0.02}, epsilon=1e-3) for _ in range(2))
    for _ in range(3):
        rasterise(inside, view, optimiser=fused).image.square().sum().backward()
        rasterise(after, view).image.square().sum().backward()
        plain.step(after._asdict())
    for a, b, start in zip(inside, after, scene[0], strict=True):
        assert a.grad is None
        assert_close(a.cpu() - start, b.cpu() - start, 2e-3)


def test_unseen_gaussians_coast(device):
    parameters, view = moved(*random_scene(13), device)
    adam = Adam({name: rate for name, rate in RATES.items() if name != "wxyz"})
    rasterise(parameters, view, optimiser=adam).image.sum().backward()
    before = Parameters(*(tensor.detach().clone() for tensor in parameters))
    view.camera_from_world.data[0, 3] += 1.5
    found = rasterise(parameters, view, optimiser=adam)
    found.image.sum().backward()
    unseen = found.footprints[:, REACH] == 0
    assert not torch.equal(parameters.sh[unseen], before.sh[unseen])
    assert not torch.equal(parameters.means[unseen], before.means[unseen])
    assert not torch.equal(parameters.sh[~unseen], before.sh[~unseen])
    assert torch.equal(parameters.wxyz, before.wxyz)


def test_gaussians_out_of_view_that_take_several_steps_at_once_end_where_they_would_have(device):
    scene = random_scene(14, count=700, size=0.02)
    ends = []
    for idle_steps in (1, 4):
        parameters, view = moved(*scene, device)
        adam = Adam(RATES, {"sh": 0.02}, betas=(0.7, 0.99), idle_steps=idle_steps, steps=5000)
        rasterise(parameters, view, optimiser=adam).image.sum().backward()
        view.camera_from_world.data[2, 3] -= 100
        for _ in range(8):
            rasterise(parameters, view, optimiser=adam).image.sum().backward()
        moves = [end.cpu() - start for end, start in zip(parameters, scene[0], strict=True)]
        ends.append([*moves, *adam.moments["means"], *adam.moments["sh"]])
    for each, at_once in zip(*ends, strict=True):
        assert_close(at_once, each, 1e-3)
