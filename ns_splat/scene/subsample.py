"""A subsample of a large splat, for the searches that render it hundreds of times in small pictures."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from shared_cuda import morton_order

SIZE = 300_000
_EVEN = 0.4  # The share that is drawn with no regard to size. It bounds how much a Gaussian grows.
_SOLID = 0.8  # The opacity beyond which a Gaussian grows in area instead.


@torch.no_grad()
def subsampled(gaussians: Gaussians[Tensor], count: int = SIZE) -> Gaussians[Tensor]:
    """At most `count` Gaussians, drawn evenly along the surfaces.

    Each gains the opacity, and then the area, of those left out. A splat that has no more is returned as it is.
    """
    if len(gaussians) <= count:
        return gaussians
    order = morton_order(gaussians.means)
    log_areas = gaussians.log_scales.sum(dim=1) - gaussians.log_scales.amin(dim=1)
    probabilities = (gaussians.logit_opacities.sigmoid() * ((log_areas - log_areas.median()) / 2).exp()).double()[order]
    probabilities += 1e-12
    for _ in range(12):  # What the certain ones cannot take goes to the others.
        probabilities.mul_((1 - _EVEN) * count / probabilities.sum()).clamp_(max=1)
    probabilities.add_(_EVEN * count / len(gaussians)).clamp_(max=1)
    drawn = probabilities.cumsum(dim=0).floor_().diff(prepend=probabilities.new_zeros(1)) > 0
    kept = gaussians[order[drawn]]
    probabilities = probabilities[drawn].float()

    before = kept.logit_opacities.sigmoid().clamp(1e-6, 1 - 1e-6)
    after = (before / probabilities).clamp(max=_SOLID).maximum(before)
    wide = torch.arange(3, device=order.device) != kept.log_scales.argmin(dim=1, keepdim=True)
    growth = (before / probabilities / after).log()[:, None] / 2
    return replace(kept, log_scales=kept.log_scales + wide * growth, logit_opacities=after.logit())
