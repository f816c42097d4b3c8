import pytest
import torch

import shared_cuda
from ns_reorg import blending_depth as module
from ns_reorg.blending_depth import blending_depth
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import parameters_of, view_of

CAMERA = Camera.looking_at([0, 0, -3], [0, 0, 0], [0, -1, 0], 50.0, 63, 45)


def cloud(seed, count=300):
    """Dense enough that the middle of the picture is covered early."""
    draw = torch.Generator().manual_seed(seed)
    means, scales, wxyz, opacities, sh = (
        torch.randn(count, *shape, generator=draw) for shape in [(3,), (3,), (4,), (), (3, 1)]
    )
    return Gaussians(0.6 * means, 0.7 * scales - 1.5, wxyz, 2 * opacities + 2, sh)


@pytest.mark.parametrize(("seed", "stride", "pairs"), [(0, 1, 10**9), (1, 1, 5000), (2, 3, 1000)])
def test_it_counts_the_gaussians_that_the_rasteriser_gives_a_weight(seed, stride, pairs, monkeypatch):
    monkeypatch.setattr(module, "_PAIRS", pairs)
    gaussians = cloud(seed)
    drawn = shared_cuda.rasterise(parameters_of(gaussians), view_of(gaussians, CAMERA), features=torch.eye(300))
    assert (drawn.alpha > 0.9999).float().mean() > 0.1
    gaps = (
        blending_depth(gaussians, CAMERA, stride)
        - (drawn.image > 0).sum(dim=2)[stride // 2 :: stride, stride // 2 :: stride]
    )
    assert gaps.abs().max() <= 1 and gaps.count_nonzero() < 0.01 * gaps.numel()


def test_a_camera_that_sees_nothing_blends_nothing():
    away = Camera.looking_at([0, 0, -30], [0, 0, -40], [0, -1, 0], 50.0, 8, 6)
    assert blending_depth(cloud(0), away).tolist() == [[0] * 8] * 6
