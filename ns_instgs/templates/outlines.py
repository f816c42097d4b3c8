"""Keeps each object in its instance, so that an edit takes all of it along.

A photo cannot tell an opaque instance from a hole in it with the object's colour on the wall behind. So each step tints
the instances by a random colour, and takes that tint out of the picture where the input shows their copies. It cancels
only if the instances cover those pixels, and nothing else does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render_values
from ns_splat.training.targets import Targets
from shared_cuda import upload

_PHOTOS = 128  # The most that are tinted, which bounds the memory.
_STRONGEST = 0.25  # of white, in each channel. A tint is never negative, as colours are cut off at black.
_SHARES = 0.1, 0.9  # Copies with the first share of a pixel miss it, and with the second fill it. Splats leak a little.


class Outlines:
    """Where the training photos show the copies, which are these `rows` of the input."""

    def __init__(self, before: Gaussians[Tensor], rows: Sequence[Tensor], targets: Targets) -> None:
        self._before = before
        self._targets = targets
        self._marks = torch.zeros_like(before.logit_opacities)
        for copy in rows:
            self._marks[copy] = 1
        self._covers: dict[tuple[int, int], UInt8[Tensor, "h w"]] = {}

    def tint(self, step: int) -> Float[Tensor, "3"] | None:
        """The tint of that step, if its photo gets one."""
        targets = self._targets
        if targets.index_at(step) % math.ceil(len(targets.photos) / _PHOTOS):
            return None
        return upload(_STRONGEST * np.random.default_rng([targets.seed, step]).random(3, np.float32), targets.device)

    @torch.no_grad()
    def without_tint(
        self, image: Float[Tensor, "h w 3"], tint: Float[Tensor, "3"], index: int, camera: Camera
    ) -> Float[Tensor, "h w 3"]:
        """A render through the camera of that photo, less the tint where the copies are."""
        key = index, camera.width
        if key not in self._covers:
            shares = render_values(self._before, camera, self._marks)
            low, high = _SHARES
            self._covers[key] = (255 * (shares - low) / (high - low)).clamp(0, 255).round().byte()
        return torch.addcmul(image, self._covers[key][..., None], tint, value=-1 / 255)
