"""Exposure and white balance that change from photo to photo."""

from __future__ import annotations

import math

import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.training.targets import Target
from shared_cuda import Rendering

_FOLLOW = 0.5  # The share of a photo's remaining mismatch that one visit removes.
_SAMPLES = 1000  # pixels. Their noise adds under a thousandth to a photo's squared error.
_OPAQUE = 0.9
_MAX_LOG_GAIN = 1.4  # Two stops. A black or unrelated photo must not drag the others along.
_KEEP = 0.9  # Gains relax towards 1, so what all photos of a place agree on ends up in the splat.


def mismatch(rendering: Rendering, target: Target, stride: int = 1) -> Float[Tensor, "3"]:
    """The gain per channel that makes the render as bright as the photo, where both are opaque and not masked."""
    grid = (slice(None, None, stride),) * 2
    counted = rendering.alpha[grid] > _OPAQUE
    if target.mask is not None:
        counted &= target.mask[grid]
    if target.alpha is not None:
        counted &= target.alpha[grid] == 255
    pair = torch.stack([target.rgb[grid] / 255, rendering.image[grid].clamp(0, 1)]).flatten(1, 2)
    wanted, found = counted.flatten().float() @ pair + 1
    return wanted / found


def follow(log_gains: Float[Tensor, "photos 3"], index: int, rendering: Rendering, target: Target) -> None:
    """Updates one photo's gain from a render that was made with it.

    A photo comes up only a few dozen times in a run. That is too few for gradient descent, and enough for this.
    """
    stride = max(5, round(math.sqrt(target.camera.width * target.camera.height / _SAMPLES)))
    change = mismatch(rendering, target, stride).log()
    log_gains[index].add_(change, alpha=_FOLLOW).mul_(_KEEP).clamp_(-_MAX_LOG_GAIN, _MAX_LOG_GAIN)
    log_gains -= log_gains.mean(dim=0)
