"""Our way to rebuild a splat: merge the Gaussians that overlap, and spend them again where the photos need them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ns_reorg.shrinking import merged_down
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.training import moments
from ns_splat.training.fit import Fit
from ns_splat.training.recipe import Recipe

REBUILD = Recipe(
    sized_steps=True,
    scale_rate=0.03,
    opacity_rate=0.15,
    harmonics_prior=12.0,
    masked_weight=0.0,
    shrinks=((0.2, 2.0),),
    bands_from=(),
    densify_from=0.15,
    faint=0.7,
    overdraw_weight=3e-4,
    ssim_weight=0.3,
    squared_weight=15.0,
)

_KEPT = 0.7  # The share of the input's Gaussians that merging leaves, at most. Densification makes the rest.
_ENOUGH_PHOTOS = 25  # Fewer say too little about view-dependent colour, so its prior grows,
_STRONGEST_PRIOR = 5.0  # by up to this factor.
_SPARSITY_WEIGHT = 0.003  # Of the mean log opacity of the Gaussians in view. It is about a tenth of a usual loss.
_SPARSITY_TIMES = 0.075, 0.55  # It ends before the last densification, which replaces what has faded.


def thinned(gaussians: Gaussians[Tensor], count: int, photos: Sequence[Photo] = ()) -> Gaussians[Tensor]:
    """The start of a rebuild with a budget of `count`. What the photos show least is merged first."""
    return merged_down(gaussians, min(count, max(1, round(_KEPT * len(gaussians)))), photos).map(Tensor.clone)


class RebuildingFit(Fit):
    """Training in which each Gaussian fades if others can take its place."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        scarcity = min(max(1.0, _ENOUGH_PHOTOS / len(self.targets.photos)), _STRONGEST_PRIOR)
        self.recipe = replace(self.recipe, harmonics_prior=scarcity * self.recipe.harmonics_prior)

    def _maintain(self, start: float, end: float) -> None:
        if _SPARSITY_TIMES[0] < start < _SPARSITY_TIMES[1]:
            self._penalise_opacity(start)
        super()._maintain(start, end)

    def _penalise_opacity(self, time: float) -> None:
        """Only those in the last photo pay. Adam would soon fade a Gaussian that got no other gradient."""
        for statistics in self._statistics(time):
            in_view = statistics[:, 2] == 0
            gradient = torch.sigmoid(-self.gaussians.logit_opacities) * in_view / in_view.sum().clamp_min(1)
            moments.add_gradient(self._adam, "logit_opacities", _SPARSITY_WEIGHT * gradient)
