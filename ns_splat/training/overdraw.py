"""A price on the pixels that faint Gaussians cover. They take most of the rendering time, and show little."""

from __future__ import annotations

import math

import torch
from jaxtyping import Float
from torch import Tensor

from shared_cuda.projection import INVERSE_HEIGHT, INVERSE_WIDTH, OPACITY, REACH

_FAINT = 0.15  # Only these pay. Charging solid ones shrinks the few large Gaussians that cover plain walls and sky.


@torch.no_grad()
def overdraw_gradient(footprints: Float[Tensor, "n 8"], pixels: int, price: float) -> Float[Tensor, "n 8"]:
    """The gradient of `price` times the mean number of faint Gaussians over a pixel.

    A footprint covers `pi * reach^2 / (inverse_width * inverse_height)` pixels, with `reach^2 = 2 log(255 opacity)`,
    and is charged for no more than the picture.
    """
    across, down, opacity, reach = (footprints[:, i] for i in (INVERSE_WIDTH, INVERSE_HEIGHT, OPACITY, REACH))
    share = math.pi / pixels * reach * reach / (across * down)
    cost = price * share.clamp_(max=1) * (opacity < _FAINT)
    gradient = torch.zeros_like(footprints)
    gradient[:, INVERSE_WIDTH] = -cost / across
    gradient[:, INVERSE_HEIGHT] = -cost / down
    gradient[:, OPACITY] = 2 * cost / (reach * reach * opacity)
    return gradient.nan_to_num_(0, 0, 0)  # Footprints that are not drawn are all zeros.
