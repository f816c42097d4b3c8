"""The bounded stand-in for a large splat."""

import numpy as np
import torch

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render
from ns_splat.scene.subsample import subsampled


def carpet(count):
    random = torch.Generator().manual_seed(0)
    means = (torch.rand(count, 3, generator=random) * 2 - 1) * torch.tensor([1.0, 1, 0])
    log_scales = torch.tensor([-4.6, -4.6, -9]) + 0.3 * torch.randn(count, 1, generator=random)
    log_scales[0, :2] = -1.5
    colours = torch.sin(4 * means[:, [0, 1, 0]])[..., None]
    return Gaussians(means, log_scales, torch.eye(4)[0].repeat(count, 1), torch.zeros(count), colours)


def test_a_tenth_looks_like_the_whole_and_keeps_what_is_large(device):
    whole = carpet(40_000).to(device)
    sketch = subsampled(whole, 4000)
    assert 3800 < len(sketch) <= 4000
    assert (sketch.means == whole.means[0]).all(dim=1).any()
    camera = Camera.looking_at([0, 0, -3], [0, 0, 0], [0, -1, 0], 400.0, 200, 200)
    true, drawn, plain = (
        render(splat, camera).image.cpu().numpy() for splat in (whole, sketch, whole[::10].to(device))
    )
    assert np.abs(drawn - true).mean() < 0.03 < 0.1 < np.abs(plain - true).mean()


def test_a_small_splat_is_its_own_sketch():
    whole = carpet(100)
    assert subsampled(whole, 100) is whole
