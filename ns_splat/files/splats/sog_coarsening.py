"""Rounds a splat more coarsely than a SOG would. Its lossless textures then hold fewer distinct values, and shrink.

The result is an ordinary splat, and its SOG an ordinary SOG.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ns_splat.files.splats import packing
from ns_splat.files.splats.codebooks import palette
from ns_splat.files.splats.sog_grid import LAST, Grid
from ns_splat.scene.gaussians import Gaussians

# The steps at a coarseness of 1. Each costs the picture about the same for the bytes that it saves.
_POSITION = 0.12  # of a Gaussian's second largest standard deviation
_LOG_SCALE = 0.06
_ROTATION = 2  # bytes
_ROOT_OPACITY = 0.007
_COLOUR = 0.035  # of the constant SH coefficient
_OWN_ENTRIES = 0.5  # The share of the palette that goes to the most visible Gaussians, an entry for each.
_HARMONICS = 0.01  # of a higher one. Many Gaussians share it, so it is cheap to keep fine.


def with_coarse_positions(gaussians: Gaussians[np.ndarray], coarseness: int) -> Gaussians[np.ndarray]:
    """Each doubling of `coarseness`, from 1, saves about a bit of every value. With 0, nothing changes."""
    if not coarseness:
        return gaussians
    # Large Gaussians get no larger steps than usual ones: a change in their order of depth shows over many pixels.
    widths = np.exp(np.median(gaussians.log_scales, axis=1, keepdims=True))
    means = _positions(gaussians.means, coarseness * _POSITION * np.minimum(widths, np.median(widths)))
    return replace(gaussians, means=np.ascontiguousarray(means, np.float32))


def with_coarse_looks(gaussians: Gaussians[np.ndarray], coarseness: int) -> Gaussians[np.ndarray]:
    """The same for shapes, opacities and colours."""
    if not coarseness:
        return gaussians
    roots = _multiples(np.sqrt(packing.opacities(gaussians.logit_opacities.clip(-30))), coarseness * _ROOT_OPACITY)
    steps = np.full(gaussians.sh.shape[2], coarseness * _HARMONICS, np.float32)
    steps[0] = coarseness * _COLOUR
    rounded = replace(
        gaussians,
        log_scales=_multiples(gaussians.log_scales, coarseness * _LOG_SCALE),
        wxyz=_rotations(gaussians.wxyz, coarseness * _ROTATION),
        logit_opacities=packing.logits(np.square(roots).clip(1e-3, 0.999)),
        sh=_multiples(gaussians.sh, steps),
    )
    return rounded.map(lambda array: np.ascontiguousarray(array, np.float32))


def with_shared_harmonics(gaussians: Gaussians[np.ndarray], sharing: int) -> Gaussians[np.ndarray]:
    """With the higher SH bands from a palette that has an entry for every `sharing` Gaussians.

    A few large Gaussians can fill most of the picture, so the most visible ones keep their own.
    """
    if sharing == 1 or not gaussians.sh_degree:
        return gaussians
    size = min(len(gaussians) // sharing, 2**16)
    log_areas = gaussians.log_scales.sum(axis=1) - gaussians.log_scales.min(axis=1)
    order = np.argsort(-log_areas - np.log(packing.opacities(gaussians.logit_opacities.clip(-30))))
    own = int(_OWN_ENTRIES * size)
    entries, labels = palette(gaussians.sh[order[own:]], size - own)
    sh = gaussians.sh.copy()
    sh[order[own:], :, 1:] = entries[labels]
    return replace(gaussians, sh=sh)


def _multiples(values: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    return np.round(values / step) * step


def _positions(means: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """On nodes whose last bits are zero. The outermost stay, as they span the grid, and so do those too fine for it."""
    grid = Grid(means)
    indices = grid.indices(means)
    strides = np.exp2(np.log2(steps / grid.spacings(means).clip(min=1e-30)).clip(0, 8).round()).T
    coarse = _multiples(indices, strides)
    movable = (strides > 1) & (np.minimum(indices, coarse) > 0) & (np.maximum(indices, coarse) < LAST)
    return np.where(movable.T, grid.points(coarse), means)


def _rotations(wxyz: np.ndarray, step: int) -> np.ndarray:
    largest, three = packing.smallest_three(packing.unit_quaternions(wxyz))
    stored = _multiples(three * 127.5 + 127.5, step).clip(max=256 - step)
    return packing.from_smallest_three(largest, stored / 127.5 - 1).T
