"""The few photos that are worth the foundation models' time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_splat.files.captures.pictures import resample
from ns_splat.progress import track
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import lift
from ns_splat.scene.survey import cover

_PROBE, _LARGEST = 128 * 96, 1024 * 768  # pixels
_RESOLVED = 2e-5  # The share of a picture beyond which a Gaussian is shown no better.


def best_photos(gaussians: Gaussians[Tensor], photos: Sequence[Photo], count: int) -> list[Photo]:
    """Up to `count` that together show the most Gaussians, each several times. Best first."""
    shown, probed = [], replace(gaussians, antialiased=True)
    for photo in track(photos, "Choosing photos"):
        width, height = _size(photo, _PROBE)
        shares = gaussians.means.new_full((height, width, 1), 1 / (height * width))
        worth = (lift(probed, photo.camera.resized(width, height), shares)[:, 0] / _RESOLVED).clamp_(max=1)
        rows = (worth > 0.1).nonzero()[:, 0]
        shown.append((rows.int(), worth[rows].half()))
    return [photos[index] for index in cover(shown, len(gaussians), count)]


def shrunk(photo: Photo) -> Photo:
    """To no more pixels than the models can use."""
    size = _size(photo, _LARGEST)
    mask = None if photo.mask is None else resample(photo.mask * np.uint8(255), *size) == 255
    return Photo(photo.name, photo.camera.resized(*size), resample(photo.rgb, *size), mask=mask)


def _size(photo: Photo, pixels: int) -> tuple[int, int]:
    height, width = photo.rgb.shape[:2]
    shrink = min(1.0, (pixels / (height * width)) ** 0.5)
    return max(1, round(shrink * width)), max(1, round(shrink * height))


def picture_of(photo: Photo, device: torch.device) -> Float[Tensor, "h w 3"]:
    return torch.tensor(photo.rgb, device=device) / 255


def blurred(planes: Float[Tensor, "*batch c h w"], width: float) -> Float[Tensor, "*batch c h w"]:
    """The mean over a square of about `width` pixels."""
    reach = max(1, round((width - 1) / 2))
    rows = F.avg_pool2d(planes, (1, 2 * reach + 1), 1, (0, reach), count_include_pad=False)
    return F.avg_pool2d(rows, (2 * reach + 1, 1), 1, (reach, 0), count_include_pad=False)
