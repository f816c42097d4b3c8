"""Exposure and white balance that change from photo to photo."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ns_splat.scene.camera import Camera
from ns_splat.training.targets import Target
from shared_cuda import Rendering

_FOLLOW = 0.5  # The share of a photo's remaining mismatch that one visit removes.
_SAMPLES = 1000  # pixels. Their noise adds under a thousandth to a photo's squared error.
_OPAQUE = 0.9
_MAX_LOG_GAIN = 1.4  # Two stops. A black or unrelated photo must not drag the others along.
# The share of a gain that a visit keeps, where similar views' gains are unrelated, and where they are equal.
_KEEP_UNRELATED, _KEEP_EQUAL = 0.95, 0.5
_SIMILAR = 3  # views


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


def similar_views(cameras: Sequence[Camera], viewing_distance: float) -> Int[Tensor, "photos k"]:
    """For each camera, the others that are nearest in place and direction. A lone camera gets itself."""
    from scipy.spatial import KDTree

    poses = np.stack([[*camera.centre / viewing_distance, *camera.camera_from_world.rotation[2]] for camera in cameras])
    return torch.from_numpy(KDTree(poses).query(poses, list(range(2, len(poses) + 1))[:_SIMILAR] or [1])[1])


class Exposure:
    """A gain for each photo and channel. The splat is drawn with it before it is compared with the photo."""

    def __init__(self, cameras: Sequence[Camera], viewing_distance: float, device: torch.device) -> None:
        self.log_gains = torch.zeros(len(cameras), 3, device=device)
        self.similar = similar_views(cameras, viewing_distance).to(device)

    def follow(self, index: int, seen: Rendering, target: Target) -> None:
        """Updates one photo's gain from a render that was made with it.

        A photo comes up only a few dozen times in a run. That is too few for gradient descent, and enough for this.
        Gains relax towards 1 as far as similar views share them. Exposure that follows the subject so ends up in the
        splat, where new views get it too, and exposure that changes at random stays out.
        """
        log_gains = self.log_gains
        stride = max(5, round(math.sqrt(target.camera.width * target.camera.height / _SAMPLES)))
        change = mismatch(seen, target, stride).log()
        shared = torch.cosine_similarity(log_gains.flatten(), log_gains[self.similar].sum(dim=1).flatten(), dim=0)
        shared = (shared - len(log_gains) ** -0.5).relu_()  # That much comes about by chance.
        keep = _KEEP_UNRELATED + (_KEEP_EQUAL - _KEEP_UNRELATED) * shared
        log_gains[index].add_(change, alpha=_FOLLOW).mul_(keep).clamp_(-_MAX_LOG_GAIN, _MAX_LOG_GAIN)
        log_gains -= log_gains.mean(dim=0)

    def state_dict(self) -> dict[str, Any]:
        return {"log_gains": self.log_gains, "similar": self.similar}

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        self.log_gains = state["log_gains"].to(device)
        self.similar = state.get("similar", self.similar).to(device)  # Checkpoints up to 0.3.0 lack it.
