"""A bounded stand-in for a large splat, for the searches that draw it hundreds of times in small pictures."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from shared_cuda import morton_order

SIZE = 300_000
_EVEN = 0.4  # The share that is drawn with no regard to size. It bounds how much a Gaussian grows.
_SOLID = 0.8


@torch.no_grad()
def subsampled(gaussians: Gaussians[Tensor], count: int = SIZE) -> Gaussians[Tensor]:
    """At most `count`, drawn evenly along the surfaces. Each gains the opacity, and then the area, of those left out.

    A splat that has no more is returned as it is.
    """
    if len(gaussians) <= count:
        return gaussians
    order = morton_order(gaussians.means)
    log_areas = gaussians.log_scales.sum(dim=1) - gaussians.log_scales.amin(dim=1)
    chances = (gaussians.logit_opacities.sigmoid() * ((log_areas - log_areas.median()) / 2).exp()).double()[order]
    chances += 1e-12
    for _ in range(12):  # What the certain ones cannot take goes to the others.
        chances.mul_((1 - _EVEN) * count / chances.sum()).clamp_(max=1)
    chances.add_(_EVEN * count / len(gaussians)).clamp_(max=1)
    drawn = chances.cumsum(dim=0).floor_().diff(prepend=chances.new_zeros(1)) > 0
    kept, chances = gaussians[order[drawn]], chances[drawn].float()

    before = kept.logit_opacities.sigmoid().clamp(1e-6, 1 - 1e-6)
    after = (before / chances).clamp(max=_SOLID).maximum(before)
    wide = torch.arange(3, device=order.device) != kept.log_scales.argmin(dim=1, keepdim=True)
    growth = (before / chances / after).log()[:, None] / 2
    return replace(kept, log_scales=kept.log_scales + wide * growth, logit_opacities=after.logit())
