"""csrc/math/tally.h in torch."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from shared_cuda.arguments import Launch
from shared_cuda.projection import INVERSE_HEIGHT, INVERSE_WIDTH, OPACITY, PULL, REACH


def tally(
    _: Launch,
    footprints: Tensor,
    d_footprints: Tensor,
    demand: Tensor | None,
    price: float,
    faint: float,
    pixels: float,
    focal: float,
) -> None:
    across, down, opacity, reach = (footprints[:, i] for i in (INVERSE_WIDTH, INVERSE_HEIGHT, OPACITY, REACH))
    cost = price * (math.pi * reach**2 / (across * down * pixels)).clamp(max=1)
    added = torch.stack([-cost / across, -cost / down, 2 * cost / (reach**2 * opacity)], dim=1)
    pays = (reach > 0) & (opacity < faint)
    d_footprints[:, [INVERSE_WIDTH, INVERSE_HEIGHT, OPACITY]] += torch.where(pays[:, None], added, 0)
    if demand is not None:
        pull = torch.where(reach > 0, d_footprints[:, PULL], 0)
        demand[:, 0] += pull * focal * (across * down).sqrt()
        demand[:, 1] += pull > 0
        demand[:, 2] = (demand[:, 2] + 1) * ~(pull > 0)
