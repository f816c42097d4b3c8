"""Fits a model to the GPS fixes of its photos."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ns_splat.align.closed_form import fit_similarity
from ns_splat.scene.similarity import Similarity, Vectors
from ns_splat.sfm.options import GpsOptions
from ns_splat.sfm.photos import PlainPhoto


@dataclass(frozen=True, eq=False)
class GpsFit:
    """How a model lies among its fixes."""

    local_from_model: Similarity
    inliers: NDArray[np.intp]
    """The indices of the fixes that are believed."""
    median_error: float
    """In metres, over all the fixes."""
    exact: bool = False
    """Whether the fixes are good enough to give the vertical too."""


def local_positions(photos: Sequence[PlainPhoto]) -> tuple[Vectors, Vectors | None]:
    """The fixes (n, 3) in metres east, north and up, NaN where unknown, and their origin, which is their median."""
    import pycolmap

    fixes = np.array([photo.fix or [np.nan] * 3 for photo in photos])
    known = np.isfinite(fixes[:, 0])
    if not known.any():
        return fixes, None
    filled = np.nan_to_num(fixes[known])
    origin = np.sort(filled, axis=0)[len(filled) // 2]
    positions = np.full_like(fixes, np.nan)
    positions[known] = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84).ellipsoid_to_enu(filled, *origin)
    positions[np.isnan(fixes[:, 2]), 2] = np.nan
    return positions, origin


def levelled(up: Vectors) -> Similarity:
    """The smallest turn that makes z point up."""
    return Similarity(Rotation.align_vectors([[0, 0, 1]], [up])[0].as_matrix())


def fit_to_gps(centres: Vectors, positions: Vectors, up: Vectors, options: GpsOptions) -> GpsFit | None:
    """Puts the camera centres on the `positions` of their fixes, or gives None if those do not tell scale and north.

    `up` is the vertical that the photos suggest. The fixes overrule it if they are exact and cover an area, or if they
    clearly contradict it: photos that look straight down, all with one heading, suggest a wall.
    """
    known = np.flatnonzero(np.isfinite(positions[:, 0]))
    centres = centres[known]
    positions = positions[known]
    if len(centres) < options.min_fixes:
        return None
    fit = _fit_freely(centres, positions, up, options) or _fit_level(centres, positions, up, options)
    if fit is None or len(fit.inliers) < options.min_fixes:
        return None
    placed = fit.local_from_model.apply(centres[fit.inliers])[:, :2]
    spread = np.sqrt(placed.var(axis=0).sum())
    wide = spread > options.min_spread * max(fit.median_error, options.min_error)
    return replace(fit, inliers=known[fit.inliers]) if wide else None


def _fit_freely(centres: Vectors, positions: Vectors, up: Vectors, options: GpsOptions) -> GpsFit | None:
    """All seven parameters, if the fixes determine them."""
    if np.isnan(positions).any():
        return None
    fit = _least_median(lambda rows: fit_similarity(centres[rows], positions[rows]), 3, centres, positions, options)
    if fit is None:
        return None
    placed = fit.local_from_model.apply(centres[fit.inliers])
    width = np.sqrt(np.linalg.eigvalsh(np.cov(placed.T))[1].clip(min=0))
    error = max(fit.median_error, options.min_error / np.sqrt(len(placed)))
    disagreement = np.arccos((fit.local_from_model.rotation[2] @ up).clip(-1, 1))
    max_tilt = max(np.radians(options.max_tilt), disagreement / options.outlier)
    return replace(fit, exact=True) if error < max_tilt * width else None


def _fit_level(centres: Vectors, positions: Vectors, up: Vectors, options: GpsOptions) -> GpsFit | None:
    """Scale, heading and shift only. On the ground plane, that is a straight line through complex numbers."""
    level = levelled(up)
    flat = level.apply(centres)
    source = flat[:, :2] @ [1, 1j]
    target = positions[:, :2] @ [1, 1j]

    def solve(rows: np.ndarray) -> Similarity:
        (factor, shift), *_ = np.linalg.lstsq(np.column_stack([source[rows], np.ones(len(rows))]), target[rows], None)
        heights = positions[:, 2] - abs(factor) * flat[:, 2]
        height = np.nanmedian(heights) if np.isfinite(heights).any() else -abs(factor) * np.median(flat[:, 2])
        heading = Rotation.from_rotvec([0, 0, np.angle(factor)]).as_matrix()
        return Similarity(heading, np.array([shift.real, shift.imag, height]), abs(factor)) @ level

    return _least_median(solve, 2, centres, positions[:, :2], options)


def _least_median(
    solve: Callable[[np.ndarray], Similarity], minimal: int, centres: Vectors, positions: Vectors, options: GpsOptions
) -> GpsFit | None:
    """Least median of squares, which needs no threshold, and then least squares on its inliers."""

    def misses(fit: Similarity) -> Vectors:
        return np.linalg.norm(fit.apply(centres)[:, : positions.shape[1]] - positions, axis=1)

    random = np.random.default_rng(0)
    proposals = []
    for _ in range(options.trials):
        with suppress(ValueError):  # The sample lies on a line.
            proposals.append(solve(random.choice(len(centres), minimal, replace=False)))
    rank = min(len(centres) - 1, (len(centres) + minimal) // 2)  # The median of those that were not sampled.
    with suppress(ValueError):
        best = misses(min(proposals, key=lambda fit: np.sort(misses(fit))[rank]))
        inliers = np.flatnonzero(best <= max(options.outlier * np.sort(best)[rank], options.min_error))
        refitted = solve(inliers)
        return GpsFit(refitted, inliers, float(np.median(misses(refitted))))
    return None
