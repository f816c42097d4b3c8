"""The floors, walls and table tops that an object stands on or against. They repeat under its poses too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ns_splat.scene.similarity import Vectors

_TRIALS = 100
_SAMPLE = 600
_FEWEST = 8  # Fewer points lie in a plane by chance.


@dataclass(frozen=True, eq=False)
class Plane:
    point: Vectors
    normal: Vectors
    """Towards the side from which it is seen."""
    thickness: float
    """How far in front of it its own Gaussians may lie."""

    def heights(self, points: Vectors) -> Vectors:
        return (points - self.point) @ self.normal

    def ring_around(self, points: Vectors) -> Vectors:
        """Points of the plane on a circle that holds the footprint of these."""
        feet = points - self.heights(points)[:, None] * self.normal
        outwards = feet - feet.mean(axis=0)
        lengths = np.linalg.norm(outwards, axis=1, keepdims=True)
        return feet.mean(axis=0) + outwards / np.maximum(lengths, 1e-300) * lengths.max()


def large_planes(points: Vectors, weights: np.ndarray, eye: Vectors, tolerance: float, share: float) -> Iterator[Plane]:
    """The planes that each hold `share` of the weightier points within `tolerance`, by RANSAC, largest first."""
    random = np.random.default_rng(0)
    order = np.argsort(random.exponential(size=len(points)) / (weights + 1e-9))
    points = points[order[: min(_SAMPLE, len(points) // 2)]]
    least = max(_FEWEST, round(share * len(points)))
    while len(points) >= least:
        first = points[random.integers(len(points), size=_TRIALS)]
        around = cdist(first, points).argsort(axis=1)  # Points that lie near each other are likelier to share a plane.
        ranks = random.integers(least, size=(2, _TRIALS))
        second, third = points[around[np.arange(_TRIALS), ranks]]
        normals = np.cross(second - first, third - first)
        lengths = np.linalg.norm(normals, axis=1)
        distances = np.abs(points @ normals.T - (first * normals).sum(axis=1)) / np.maximum(lengths, 1e-300)
        fits = (1 - np.square(distances.clip(max=tolerance) / tolerance)).sum(axis=0) * (lengths > tolerance**2)
        near = distances[:, fits.argmax()] < tolerance
        if not fits.max() or near.sum() < least:
            return
        for _ in range(3):  # A hazy surface is thicker than the tolerance.
            plane = fitted_plane(points[near], eye)
            near |= np.abs(plane.heights(points)) < plane.thickness
        yield plane
        points = points[~near]


def fitted_plane(points: Vectors, eye: Vectors) -> Plane:
    """The least-squares plane, three robust standard deviations thick."""
    centre = points.mean(axis=0)
    normal = np.linalg.eigh(np.cov(points.T))[1][:, 0]
    deviation = 1.48 * np.median(np.abs((points - centre) @ normal))
    return Plane(centre, normal * np.copysign(1, (eye - centre) @ normal), 3 * deviation)
