"""Points of the reference that a collection's photos see, and the similarity that fits them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ns_splat.align.solving import Vectors, nudge
from ns_splat.scene.camera import Camera
from ns_splat.scene.similarity import Similarity

_DAMPING = 1e-7  # Of the mean curvature: what the sightings leave open stays as it is.
_LONGEST_STEP = 0.3


@dataclass(frozen=True, eq=False)
class Sightings:
    """Rays in the collection's frame, each of which should pass through a point in the world."""

    photos: NDArray[np.intp]
    origins: Vectors
    rays: Vectors
    """Of unit length."""
    points: Vectors
    tolerances: Vectors
    """In radians."""

    @staticmethod
    def of(photo: int, camera: Camera, pixels: Vectors, points: Vectors, tolerance: float) -> Sightings:
        """`tolerance` is in pixels. Points that are not finite are left out."""
        kept = np.isfinite(points).all(axis=1)
        count, rays = int(kept.sum()), unit(camera.rays(pixels[kept])) @ camera.camera_from_world.rotation
        origins = np.tile(camera.centre, (count, 1))
        return Sightings(np.full(count, photo), origins, rays, points[kept], np.full(count, tolerance / camera.fx))

    @staticmethod
    def joined(parts: Sequence[Sightings]) -> Sightings:
        return Sightings(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(Sightings)))

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, rows: Any) -> Sightings:
        return Sightings(*(getattr(self, f.name)[rows] for f in fields(self)))

    def residuals(self, world_from_source: Similarity) -> Vectors:
        """(n, 3): how each ray would have to turn, in tolerances."""
        sights = unit(self.points - world_from_source.apply(self.origins))
        return (sights - self.rays @ world_from_source.rotation.T) / self.tolerances[:, None]

    def misses(self, world_from_source: Similarity) -> Vectors:
        return lengths(self.residuals(world_from_source))

    def support(self, world_from_source: Similarity, widening: float = 1.0) -> float:
        """A soft count of those that fit."""
        return float(np.maximum(0, 1 - np.square(self.misses(world_from_source) / widening)).sum())

    def lever(self, world_from_source: Similarity) -> tuple[Vectors, float]:
        """The pivot and length for `nudge`: the cameras' middle, and how far they look."""
        eyes = world_from_source.apply(self.origins)
        return eyes.mean(axis=0), float(np.median(lengths(self.points - eyes)))

    def jacobian(self, world_from_source: Similarity, pivot: Vectors, length: float) -> Vectors:
        """(n, 3, 7): of `residuals`, turning with the collection, by the step of a `nudge`."""
        offsets = self.points - world_from_source.apply(self.origins)
        sights, moved = unit(offsets)[:, :, None], motion(self.points - pivot, length)
        return (sights * (sights.transpose(0, 2, 1) @ moved) - moved) / (lengths(offsets) * self.tolerances)[
            :, None, None
        ]

    def fit(self, world_from_source: Similarity, widenings: Sequence[float]) -> Similarity:
        """A Gauss-Newton step on Tukey's loss for each widening of the tolerances."""
        pivot, length = self.lever(world_from_source)
        for widening in widenings:
            near = self[self.misses(world_from_source) < widening]
            if len(near) < 4:
                break
            residuals = near.residuals(world_from_source)
            roots = (1 - np.square(lengths(residuals) / widening))[:, None]
            rows = (roots[..., None] * near.jacobian(world_from_source, pivot, length)).reshape(-1, 7)
            step = newton_step(rows.T @ rows, rows.T @ (roots * residuals).ravel())
            world_from_source = nudge(step, pivot, length) @ world_from_source
        return world_from_source


def motion(offsets: Vectors, length: float) -> Vectors:
    """(n, 3, 7): how the step of a `nudge` moves points that lie at these offsets from its pivot."""
    moved = np.zeros((len(offsets), 3, 7))
    moved[:, [1, 2, 0], [2, 0, 1]], moved[:, [2, 0, 1], [1, 2, 0]] = offsets, -offsets
    moved[:, :, 3:6], moved[:, :, 6] = length * np.eye(3), offsets
    return moved


def newton_step(curvature: Vectors, gradient: Vectors, damping: float = _DAMPING) -> Vectors:
    ridge = damping * curvature.diagonal().mean() + 1e-30
    step = -np.linalg.solve(curvature + ridge * np.eye(len(gradient)), gradient)
    return step / max(1.0, float(np.abs(step).max()) / _LONGEST_STEP)


def lengths(vectors: Vectors) -> Vectors:
    return np.sqrt(np.einsum("ni,ni->n", vectors, vectors))


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(lengths(vectors), 1e-300)[:, None]
