"""What passes by: the parts of a photo that the other photos contradict."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from jaxtyping import Bool
from scipy import ndimage
from torch import Tensor

from ns_splat.scene.extent import sample
from ns_splat.training.warping import DepthPhoto, Warper, exposed_like

PIXELS = 16_000
"""Photos are compared at this size."""
_DIFFERENT = 0.07  # The least difference in colour that counts,
_UNUSUAL = 5.0  # and the least multiple of the photo's median difference.
_SAME_PLACE = 0.08  # of a depth
_THINNEST = 5  # pixels. Thin things and small highlights differ between photos without having moved.
_WINDOW = 11  # pixels. Within one, the other photos must know this share of the pixels, and contradict most of those.
_KNOWN, _CONTRADICTED = 0.25, 0.7
_STANDING = 0.6  # If the other photos show this share of a region at some depth, it stands still.
_MOST = 0.5  # Where more of a photo differs, it is the warping that has failed.


def transient_pixels(photo: DepthPhoto, warper: Warper, adjacent: Iterable[DepthPhoto]) -> Bool[Tensor, "h w"] | None:
    """The pixels on which the other photos agree with each other and not with this one, if there are any.

    What stands still is in the other photos too, so it is in their warped picture, or they confirm its pixels. The
    `adjacent` photos are asked to, as only a sample of a large capture is warped.
    """
    sources = warper.neighbours_of(photo)
    if len(sources) < 2:
        return None
    colours = photo.pixels[:3]
    depth = warper.depth(photo.camera, sources[0])
    expected, warped = warper.warped(photo.camera, depth, sources, _SAME_PLACE, least=2)
    differences = (colours - exposed_like(expected, colours, warped)).abs().amax(dim=0).numpy(force=True)
    known = (warped & (photo.pixels[3] > 0)).numpy(force=True)
    if not known.any():
        return None
    different = known & (differences > max(_DIFFERENT, _UNUSUAL * np.median(differences[known])))
    cores = (_share(known) > _KNOWN) & (_share(different) > _CONTRADICTED * _share(known))
    if not cores.any() or different.sum() > _MOST * known.sum():
        return None

    # A passer-by goes on where it happens to match, or where the other photos have nothing to say.
    others = [*sources, *adjacent]
    unconfirmed = ~warper.confirmed(photo, others, _SAME_PLACE).numpy(force=True)
    cores &= _share(warper.out_of_sight(photo, others, _SAME_PLACE).numpy(force=True)) < 1 - _CONTRADICTED
    suspect = ndimage.binary_opening(unconfirmed & (different | ~known), np.ones((_THINNEST, _THINNEST)))
    found = ndimage.binary_dilation(cores & suspect, iterations=2 * _WINDOW, mask=suspect)
    regions, count = ndimage.label(found)
    for region in range(1, count + 1):
        pixels = torch.from_numpy(sample(np.flatnonzero((regions == region) & different), 200)).to(colours.device)
        if len(pixels) == 0 or warper.best_match(photo, pixels, others) > _STANDING:
            found[regions == region] = False
    if not found.any():
        return None
    found = ndimage.binary_fill_holes(ndimage.binary_dilation(found, iterations=_THINNEST - 1))
    return torch.from_numpy(found).to(colours.device)


def _share(pixels: np.ndarray) -> np.ndarray:
    """Of the window around each pixel."""
    return ndimage.uniform_filter(pixels.astype(np.float32), _WINDOW)
