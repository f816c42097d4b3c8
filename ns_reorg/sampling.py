"""New centres, drawn from the old Gaussians as from a mixture."""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.shapes import axes


def sample_centres(
    gaussians: Gaussians[Tensor], weights: Float[Tensor, " n"], count: int, generator: torch.Generator
) -> Float[Tensor, "count 3"]:
    """Picks Gaussians in proportion to `weights`, and a point from each. `generator` is a CPU generator."""
    device = weights.device
    cumulative = weights.double().cumsum(dim=0)  # torch.multinomial stops at 2^24 categories.
    draws = torch.rand(count, generator=generator, dtype=torch.float64).to(device) * cumulative[-1]
    picked = torch.searchsorted(cumulative, draws, right=True).clamp_(max=len(weights) - 1)
    offsets = torch.randn(count, 1, 3, generator=generator).to(device)
    return gaussians.means[picked] + (axes(gaussians)[picked] * offsets).sum(dim=2)
