"""Similarities from pairs of points, by Umeyama's closed form.

It is written out in NumPy because ICP calls it on a few points at a time, where roma's overhead would take most of
the time. The tests compare it with roma.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from ns_splat.scene.similarity import Similarity, Vectors

Scale = Literal["least-squares", "symmetric", "rigid"]
"""How the scale is estimated. Noise in the source shrinks Umeyama's `least-squares` scale. Horn's `symmetric` scale,
the ratio of the two point sets' radii, is free of that bias. A `rigid` fit has the scale 1."""

_THINNEST = 1e-3  # Points whose second extent is below this share of the first lie on a line.


def fit_similarity(
    source: Vectors,
    target: Vectors,
    weights: Vectors | None = None,
    scale: Scale = "least-squares",
    rotation: Vectors | None = None,
) -> Similarity:
    """The `target_from_source` with the least squared error, for points of shape (n, 3).

    With a `rotation`, only the scale and the translation are fitted, and the points may lie on a line.
    Raises ValueError if the points do not determine the answer.
    """
    if rotation is None and (_on_a_line(source) or _on_a_line(target)):
        raise ValueError("it takes at least three points that do not lie on one line")
    weights = np.ones(len(source)) if weights is None else weights
    rotations, translations, scales = fit_similarities(source, target[None], weights[None], scale, rotation)
    if not scales[0] > 0:
        raise ValueError("no positive scale fits the points")
    return Similarity(rotations[0], translations[0], float(scales[0]))


def fit_similarities(
    source: Vectors, target: Vectors, weights: Vectors, scale: Scale = "rigid", rotation: Vectors | None = None
) -> tuple[Vectors, Vectors, Vectors]:
    """The rotations, translations and scales of m fits at once, with no check that the points determine them.

    `target` has the shape (m, n, 3), `source` has that shape or (n, 3), and `weights` has the shape (m, n).
    """
    shares = (weights / weights.sum(axis=1, keepdims=True))[:, None]
    source_mean = shares @ source
    target_mean = shares @ target
    source = source - source_mean
    target = target - target_mean
    covariance = (shares * target.swapaxes(1, 2)) @ source
    rotations = _nearest_rotations(covariance) if rotation is None else np.tile(rotation, (len(target), 1, 1))
    scales = np.ones(len(target))
    if scale != "rigid":
        variance = _variance(source, shares)
        if scale == "symmetric":
            scales = np.sqrt(_variance(target, shares) / variance)
        else:
            scales = (covariance * rotations).sum(axis=(1, 2)) / variance
    translations = target_mean[:, 0] - scales[:, None] * (source_mean @ rotations.swapaxes(1, 2))[:, 0]
    return rotations, translations, scales


def ransac(source: Vectors, target: Vectors, tolerance: float, trials: int = 2000, seed: int = 0) -> Similarity | None:
    """The rigid `target_from_source` that brings most pairs within `tolerance`, or None if no three pairs fit one.

    Open3D has such a search, but its only seed is global to the process.
    """
    if len(source) < 3:
        return None
    triples = np.random.default_rng(seed).integers(len(source), size=(trials, 3))
    sides = [
        np.linalg.norm(points[triples] - points[np.roll(triples, 1, axis=1)], axis=2) for points in (source, target)
    ]
    triples = triples[((np.abs(sides[0] - sides[1]) < tolerance) & (sides[0] > 0)).all(axis=1)]
    if not len(triples):
        return None
    rotations, translations, _ = fit_similarities(source[triples], target[triples], np.ones(triples.shape))
    gaps = np.linalg.norm(source @ rotations.swapaxes(1, 2) + translations[:, None] - target, axis=2)
    inliers = gaps[np.square(gaps.clip(max=tolerance)).sum(axis=1).argmin()] < tolerance
    try:
        return fit_similarity(source[inliers], target[inliers], scale="rigid")
    except ValueError:
        return None


def _nearest_rotations(matrices: Vectors) -> Vectors:
    left, _, right = np.linalg.svd(matrices)
    left[:, :, 2] *= np.sign(np.linalg.det(left @ right))[:, None]
    return left @ right


def _variance(offsets: Vectors, shares: Vectors) -> Vectors:
    return (shares[:, 0] * np.square(offsets).sum(axis=2)).sum(axis=1) + 1e-300


def _on_a_line(points: Vectors) -> bool:
    if len(points) < 3:
        return True
    extents = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return not extents[1] > _THINNEST * extents[0]
