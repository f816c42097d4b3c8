"""Converts a photo's colours to sRGB, which is what every splat viewer takes them for."""

from __future__ import annotations

import io
import itertools
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

_PROBES = np.array([list(itertools.product((0, 64, 128, 192, 255), repeat=3))], np.uint8)


def in_srgb(pixels: NDArray[np.uint8], profile: bytes | None) -> NDArray[np.uint8]:
    """Pixels (h, w, 3 or 4) that are stored in the colours of an ICC profile, such as an iPhone's Display P3."""
    transform = _srgb_from(profile) if profile else None
    if transform is None:
        return pixels
    return np.dstack([_applied(transform, pixels[..., :3]), pixels[..., 3:]])


@lru_cache(maxsize=8)
def _srgb_from(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that changes nothing, is not for RGB or cannot be read. Viewers ignore the last two too."""
    srgb = ImageCms.createProfile("sRGB")
    try:
        # Without its cache, one transform can serve several threads.
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, "RGB", "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError:
        return None
    change = np.abs(_applied(transform, _PROBES).astype(int) - _PROBES).mean()
    return transform if change > 0.5 else None


def _applied(transform: ImageCms.ImageCmsTransform, rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(transform.apply(Image.fromarray(rgb)))
