from functools import partial

import pytest
import torch

from shared_cuda import Adam, Parameters, Tally, compare, learn, rasterise
from tests.kernels.reference import assert_close, moved, random_scene


@pytest.mark.parametrize("counted", [False, True])
def test_a_step_without_autograd_is_torchs_adam_on_autograds_gradients(device, counted):
    scene = random_scene(30, count=300)
    (ours, view), (theirs, _) = moved(*scene, device), moved(*scene, device)
    ours, view.camera_from_world.requires_grad = Parameters(*(tensor.detach() for tensor in ours)), False
    background, gain = torch.tensor([[0.2, 0.5, 0.9], [0.5, 1.0, 1.7]], device=device)
    judge = partial(compare, target=torch.full((37, 45, 3), 0.4, device=device), with_gradient=True)
    all_statistics = torch.zeros(2, 300, 3, device=device)
    tallies = [Tally(0.1, 0.5, statistics if counted else None) for statistics in all_statistics]

    adam = Adam(dict.fromkeys(Parameters._fields, 0.01), epsilon=1e-3)
    found, comparison = learn(ours, view, judge, background=background, gain=gain, optimiser=adam, tally=tallies[0])
    # A gain that wants a gradient is applied by torch.
    image = rasterise(theirs, view, background=background, gain=gain.clone().requires_grad_(), tally=tallies[1]).image
    image.backward(judge(image).gradient)
    torch.optim.Adam(theirs, 0.01, eps=1e-3).step()

    assert not found.image.requires_grad
    assert_close(found.image, image, 1e-5)
    assert comparison.loss.item() == pytest.approx(judge(image).loss.item(), rel=1e-5)
    for mine, expected, before in zip(ours, theirs, scene[0], strict=True):
        assert_close(mine.cpu() - before, expected.cpu() - before, 2e-3)
    assert all_statistics[0].any() == counted
    assert torch.allclose(*all_statistics, rtol=1e-3, atol=1e-6)


def test_a_gain_leaves_the_depth_alone(device):
    scene, gain = moved(*random_scene(31), device), torch.tensor([0.5, 1.0, 1.7], device=device)
    plain, gained = (rasterise(*scene, gain=each, with_depth=True) for each in (None, gain))
    assert_close(gained.image, plain.image * gain, 1e-6)
    assert_close(gained.depth, plain.depth, 1e-6)
