import math

import pytest
import torch

from shared_cuda import Tally, backends, rasterise
from shared_cuda.projection import ABSGRAD, INVERSE_HEIGHT, INVERSE_WIDTH, OPACITY, REACH
from tests.kernels.reference import assert_close, moved, random_scene


def test_the_regulariser_is_the_gradient_of_the_area_that_faint_gaussians_cover(device):
    scene = random_scene(20, count=300, size=0.05)
    tallied, plain = moved(*scene, device), moved(*scene, device)
    rasterise(*tallied, tally=Tally(overdraw_weight=50.0, faint=0.4)).image.mean().backward()

    found = rasterise(*plain)
    faint = found.footprints[(found.footprints[:, REACH] > 0) & (found.footprints[:, OPACITY] < 0.4)]
    areas = 2 * math.pi * (255 * faint[:, OPACITY]).log() / (faint[:, INVERSE_WIDTH] * faint[:, INVERSE_HEIGHT])
    shares = areas / found.alpha.numel()
    (found.image.mean() + 50 * (shares / shares.detach().clamp_min(1)).sum()).backward()
    for a, b in zip(tallied[0], plain[0], strict=True):
        assert_close(a.grad, b.grad, 1e-3)


def test_the_statistics_sum_absgrads_and_counts_views(device):
    parameters, view = moved(*random_scene(21, count=300), device)
    statistics = torch.ones(300, 3, device=device)
    found = rasterise(parameters, view, tally=Tally(statistics=statistics))
    found.footprints.retain_grad()
    found.image.sum().backward()
    absgrads, footprints = found.footprints.grad[:, ABSGRAD], found.footprints.detach()
    assert 0 < (absgrads > 0).sum() < 300
    inverse_sizes = view.fx * (footprints[:, INVERSE_WIDTH] * footprints[:, INVERSE_HEIGHT]).sqrt()
    assert_close(statistics[:, 0], 1 + absgrads * inverse_sizes, 1e-5)
    assert torch.equal(statistics[:, 1:], torch.stack([1.0 + (absgrads > 0), 2.0 * (absgrads == 0)], dim=1))


def test_the_torch_version_agrees():
    pytest.importorskip("gsplat")
    footprints = rasterise(*random_scene(22, count=200)).footprints
    results = []
    for name in (backends.cpu_backends()[0], "gsplat"):
        gradient, statistics = footprints.flip(0).abs(), torch.ones(200, 3)
        backends.call_in(
            backends.load(name), "tally", statistics.device, footprints, gradient, statistics, 9, 0.5, 900, 40
        )
        results.append(torch.cat([gradient, statistics], dim=1))
    assert torch.allclose(*results, rtol=1e-4, atol=1e-5)
