"""New centres, drawn from the old Gaussians as from a mixture."""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.shapes import axes
from ns_splat.training.densify import picked


def sample_centres(
    gaussians: Gaussians[Tensor], weights: Float[Tensor, " n"], count: int, generator: torch.Generator
) -> Float[Tensor, "count 3"]:
    """Picks Gaussians in proportion to `weights`, and a point from each. `generator` is a CPU generator."""
    rows = picked(weights, torch.rand(count, generator=generator, dtype=torch.float64))
    return points_in(gaussians.with_sh_degree(0)[rows], generator)


def points_in(gaussians: Gaussians[Tensor], generator: torch.Generator) -> Float[Tensor, "n 3"]:
    """A random point from each Gaussian."""
    offsets = torch.randn(len(gaussians), 1, 3, generator=generator).to(gaussians.means.device)
    return gaussians.means + (axes(gaussians) * offsets).sum(dim=2)
