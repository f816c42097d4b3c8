"""Exposure and white balance that change from photo to photo."""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.training.targets import Target

_FOLLOW = 0.5  # The share of a photo's remaining mismatch that one visit removes.
_KEEP = 0.9  # Gains relax towards 1, so what all photos of a place agree on ends up in the splat.


def mismatch(image: Float[Tensor, "h w 3"], target: Target, stride: int = 1) -> Float[Tensor, "3"]:
    """The gain per channel that makes the render as bright as the photo, where that is opaque and not masked."""
    grid = (slice(None, None, stride),) * 2
    pair = torch.stack([target.rgb[grid] / 255, image[grid].clamp(0, 1)])
    if target.mask is not None:
        pair = pair * target.mask[grid][..., None]
    if target.alpha is not None:
        pair = pair * (target.alpha[grid] == 255)[..., None]
    wanted, found = pair.sum(dim=(1, 2)) + 1
    return wanted / found


def follow(log_gains: Float[Tensor, "photos 3"], index: int, image: Float[Tensor, "h w 3"], target: Target) -> None:
    """Updates one photo's gain from a render that was made with it.

    A photo comes up only a few dozen times in a run. That is too few for gradient descent, and enough for this.
    """
    log_gains[index] = _KEEP * (log_gains[index] + _FOLLOW * mismatch(image, target, stride=5).log())
    log_gains -= log_gains.mean(dim=0)
