"""The sizes that a run gets where the user gives none."""

import torch

from ns_splat.scene.camera import Camera
from ns_splat.training.defaults import allowance


def test_only_a_short_run_gets_fewer_gaussians():
    allowed = allowance(torch.device("cpu"))
    cameras = 40 * [Camera.looking_at([0, 0, 5], [0, 0, 0], [0, 1, 0], 500.0, 640, 480)]
    usual = allowed.budget(cameras)
    steps = allowed.steps(cameras, usual)
    budgets = [allowed.budget(cameras, some) for some in (10 * steps, steps, steps // 4, 1)]
    assert budgets == [usual, usual, usual // 2, 20_000]
