"""Standard 3DGS training, with which the paper fine-tunes. It has none of the priors of `splat`."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat import ranks
from ns_splat.training.fit import Fit
from ns_splat.training.recipe import CONTINUE

STANDARD = replace(
    CONTINUE,
    position_rate=1.6e-4,
    position_decay=0.01,
    opacity_rate=0.05,
    settle_decay=1.0,
    densify_from=1 / 60,
    densify_until=0.5,
    virtual_views=False,
)
"""Its rates and schedule. Densification goes by our gradient statistics, and stops at the budget."""

STANDARD_STEPS = 30_000
"""The steps that those rates are made for. After a few thousand, a reorganised splat is still decibels short."""

_BETA2 = 0.999


class StandardFit(Fit):
    """Trains over black, with no exposure, no limit on sizes, and Adam's usual memory."""

    _EXPOSE_FROM = math.inf

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._adam.betas = self._adam.betas[0], _BETA2 ** ranks.count()

    def _background(self, step: int, index: int) -> Float[Tensor, "3"]:
        """Black, unless the photos have a backdrop of their own."""
        colour = super()._background(step, index)
        return torch.zeros_like(colour) if self.targets.backdrop is None else colour

    def _apply_priors(self) -> None:
        """Standard 3DGS has none."""
