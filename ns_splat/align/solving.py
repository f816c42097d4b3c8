"""Similarities from point pairs, and small changes to them."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ns_splat.scene.similarity import Similarity

Vectors = NDArray[np.float64]

_THINNEST = 1e-3  # Points whose second extent is below this share of the first lie on a line.


def umeyama(source: Vectors, target: Vectors, rigid: bool = False, weights: Vectors | None = None) -> Similarity:
    """The `target_from_source` with the least squared error. Raises ValueError if the points do not determine it."""
    import roma
    import torch

    for points in (source, target):
        extents = np.linalg.svd(points - points.mean(axis=0), compute_uv=False) if len(points) > 2 else np.zeros(2)
        if not extents[1] > _THINNEST * extents[0]:
            raise ValueError("it takes at least three points that do not lie on one line")
    pairs = (None if array is None else torch.tensor(array, dtype=torch.float64) for array in (source, target, weights))
    rotation, translation, *scale = roma.rigid_points_registration(*pairs, compute_scaling=not rigid)
    return Similarity(rotation.numpy(), translation.numpy(), 1.0 if rigid else float(scale[0]))


def nudge(step: Vectors, pivot: Vectors, length: float) -> Similarity:
    """Turns by the rotation vector `step[:3]` and scales by `exp(step[6])` about `pivot`; moves by `step[3:6]` lengths.

    All seven numbers then move a point that is `length` from the pivot about equally far.
    """
    about = Similarity(Rotation.from_rotvec(step[:3]).as_matrix(), pivot + length * step[3:6], math.exp(step[6]))
    return about @ Similarity(translation=-pivot)


def degrees_between(first: Similarity, second: Similarity) -> float:
    return math.degrees(Rotation.from_matrix(first.rotation.T @ second.rotation).magnitude())


def distance_between(first: Similarity, second: Similarity, points: Vectors) -> float:
    """The root mean square of how far apart the two put the points."""
    return float(np.sqrt(np.square(first.apply(points) - second.apply(points)).sum(axis=1).mean()))
