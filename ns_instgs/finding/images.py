"""Photos as the foundation models and the comparisons take them."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.files.captures.pictures import resample
from ns_splat.scene.photo import Photo


def shrunk(photo: Photo, max_pixels: int) -> Photo:
    camera = photo.camera.within(max_pixels)
    size = camera.width, camera.height
    mask = None if photo.mask is None else resample(photo.mask * np.uint8(255), *size) == 255
    return Photo(photo.name, camera, resample(photo.rgb, *size), mask=mask)


def picture_of(photo: Photo, device: torch.device) -> Float[Tensor, "h w 3"]:
    return torch.tensor(photo.rgb, device=device) / 255


def usable_of(photo: Photo, device: torch.device) -> Float[Tensor, "h w"]:
    """0 where the capture masks the photo, and 1 elsewhere."""
    mask = np.ones(photo.rgb.shape[:2], bool) if photo.mask is None else photo.mask
    return torch.tensor(mask, device=device).float()


def blurred(planes: Float[Tensor, "*batch c h w"], width: float) -> Float[Tensor, "*batch c h w"]:
    """The mean over a square of about `width` pixels."""
    reach = max(1, round((width - 1) / 2))
    down, across = (_means(size, reach, planes.device) for size in planes.shape[-2:])
    return down @ (planes @ across.T)


@lru_cache(64)
def _means(size: int, reach: int, device: torch.device) -> Float[Tensor, "size size"]:
    """A box filter as a matrix, with which it is many times faster than pooling."""
    band = torch.ones(size, size, device=device).triu(-reach).tril(reach)
    return band / band.sum(dim=1, keepdim=True)
