"""Keeps a format's grid of positions fine enough for a splat, or refuses to write it.

SOG and SPZ round all positions to one grid, which must span the whole splat. A sky or a few strays widen that span,
and so coarsen everything else.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ns_splat.errors import InputError
from ns_splat.scene.extent import FAR, bounding_sphere, distances_from, is_sky, sample
from ns_splat.scene.gaussians import Gaussians

logger = logging.getLogger(__name__)

# The blur is how far rounding moves the worst hundredth of the Gaussians, in their own largest standard deviations.
_INVISIBLE_BLUR = 0.12  # This costs a trained splat under 0.1 dB,
_MAX_BLUR = 0.5  # and this about 0.6 dB.
_PULLS = (8 * FAR, FAR)  # in radii
_STRAYS = 0.001  # More small Gaussians far away than this share are another site.

Splat = Gaussians[np.ndarray]
Errors = Callable[[Splat, Splat], np.ndarray]
"""Given a splat and a sample of it: how far the format would move each Gaussian of the sample."""


def fitted(gaussians: Splat, errors: Errors, name: str, may_recentre: bool) -> Splat:
    """The splat as it is if the format keeps its picture, or else with the least change that lets it."""
    least = np.inf
    for candidate, changes in _candidates(gaussians, may_recentre):
        some = candidate.map(sample)
        blur = _blur(errors(candidate, some), some)
        if blur < least / 2 or blur <= _MAX_BLUR < least:  # A change must be worth it.
            least = blur
            best, said = candidate, changes
        if least <= _INVISIBLE_BLUR:
            break
    if not least <= _MAX_BLUR:
        raise InputError(
            f"{name} would blur this splat, which is too wide for its detail: rounding would move some Gaussians by"
            f" {least:.2g} times their size. Write .compressed.ply or .ply, or give each part its own file with"
            " ns-splat clean --crop"
        )
    if said:
        logger.warning(f"To keep the detail in {name}, {' and '.join(said)}")
    return best


def _blur(errors: np.ndarray, some: Splat) -> float:
    """The scene's or the sky's, whichever is worse."""
    ratios = errors / np.exp(some.log_scales.max(axis=1).astype(np.float64))
    sky = is_sky(some)
    return max(float(np.sort(part)[(len(part) - 1) * 99 // 100]) for part in (ratios[sky], ratios[~sky]) if len(part))


def bounds(means: np.ndarray) -> NDArray[np.float64]:
    """(2, 3): the lowest and the highest corner."""
    return np.array([(axis.min(), axis.max()) for axis in means.T], np.float64).T


def _candidates(gaussians: Splat, may_recentre: bool) -> Iterator[tuple[Splat, list[str]]]:
    """Ways to store the same picture, the least changed first, each with what was done."""
    for splat, changes in _with_background_nearer(gaussians):
        yield splat, changes
        if may_recentre:
            origin = splat.origin + bounding_sphere(splat.means)[0]
            moved = "positions are stored relative to the splat's middle, so other tools show it near zero"
            yield splat.with_origin(origin), [*changes, moved]


def _with_background_nearer(gaussians: Splat) -> Iterator[tuple[Splat, list[str]]]:
    """The splat, and then with its sky and strays nearer and smaller. From the middle they all look the same."""
    yield gaussians, []
    centre, radius = bounding_sphere(gaussians.means)
    distances = distances_from(centre, gaussians.means)
    sky = int(is_sky(gaussians).sum())
    if np.count_nonzero(distances > FAR * radius) - sky > max(sky, 8, _STRAYS * len(gaussians)):
        return
    for start in radius * np.array(_PULLS):
        far = np.flatnonzero(distances > start)
        if len(far):
            shares = start / distances[far, None]
            factors = shares * (2 - shares)  # They keep their order in depth, and end within twice the start.
            pulled = replace(gaussians, means=gaussians.means.copy(), log_scales=gaussians.log_scales.copy())
            pulled.means[far] = centre + factors * (gaussians.means[far] - centre)
            pulled.log_scales[far] += np.log(factors)
            yield pulled, [f"{len(far):,} Gaussians of the far background are brought nearer and shrunk to match"]
