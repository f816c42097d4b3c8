"""csrc/math/tally.h in torch."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from shared_cuda.arguments import Launch
from shared_cuda.projection import ABSGRAD, INVERSE_HEIGHT, INVERSE_WIDTH, OPACITY, REACH


def tally(
    _: Launch,
    footprints: Tensor,
    d_footprints: Tensor,
    statistics: Tensor | None,
    overdraw_weight: float,
    faint: float,
    pixels: float,
    focal: float,
) -> None:
    across, down, opacity, reach = (footprints[:, i] for i in (INVERSE_WIDTH, INVERSE_HEIGHT, OPACITY, REACH))
    cost = overdraw_weight * (math.pi * reach**2 / (across * down * pixels)).clamp(max=1)
    added = torch.stack([-cost / across, -cost / down, 2 * cost / (reach**2 * opacity)], dim=1)
    penalised = (reach > 0) & (opacity < faint)
    d_footprints[:, [INVERSE_WIDTH, INVERSE_HEIGHT, OPACITY]] += torch.where(penalised[:, None], added, 0)
    if statistics is not None:
        absgrad = torch.where(reach > 0, d_footprints[:, ABSGRAD], 0)
        statistics[:, 0] += absgrad * focal * (across * down).sqrt()
        statistics[:, 1] += absgrad > 0
        statistics[:, 2] = (statistics[:, 2] + 1) * ~(absgrad > 0)
