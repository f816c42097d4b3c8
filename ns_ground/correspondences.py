"""2D-3D correspondences between a collection's photos and the reference, and the similarity that fits them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ns_splat.align.gauss_newton import NormalEquations, Pivot
from ns_splat.scene.camera import Camera
from ns_splat.scene.similarity import Similarity, Vectors


@dataclass(frozen=True, eq=False)
class Correspondences:
    """Unit rays in the collection's frame, each of which should pass through a point in the world."""

    photos: NDArray[np.intp]
    origins: Vectors
    rays: Vectors
    points: Vectors
    tolerances: Vectors
    """In radians."""

    @staticmethod
    def of(photo: int, camera: Camera, pixels: Vectors, points: Vectors, tolerance: float) -> Correspondences:
        """Those of one photo. `tolerance` is in pixels. Points that are not finite are left out."""
        rays = unit(camera.rays(pixels)) @ camera.camera_from_world.rotation
        origins = np.tile(camera.centre, (len(rays), 1))
        tolerances = np.full(len(rays), tolerance / camera.fx)
        return Correspondences(np.full(len(rays), photo), origins, rays, points, tolerances)[np.isfinite(points).all(1)]

    @staticmethod
    def joined(parts: Sequence[Correspondences]) -> Correspondences:
        return Correspondences(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(parts[0])))

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, rows: Any) -> Correspondences:
        return Correspondences(*(getattr(self, f.name)[rows] for f in fields(self)))

    def residuals(self, world_from_source: Similarity) -> Vectors:
        """How each ray would have to turn (n, 3), in tolerances."""
        bearings = unit(self.points - world_from_source.apply(self.origins))
        return (bearings - self.rays @ world_from_source.rotation.T) / self.tolerances[:, None]

    def errors(self, world_from_source: Similarity) -> Vectors:
        return lengths(self.residuals(world_from_source))

    def support(self, world_from_source: Similarity, gate: float = 1.0) -> float:
        """A soft count of those that fit within `gate` tolerances."""
        return float(np.maximum(0, 1 - np.square(self.errors(world_from_source) / gate)).sum())

    def pivot(self, world_from_source: Similarity) -> Pivot:
        """The cameras' middle, and how far they look."""
        centres = world_from_source.apply(self.origins)
        return Pivot(centres.mean(axis=0), float(np.median(lengths(self.points - centres))))

    def jacobian(self, world_from_source: Similarity, pivot: Pivot) -> Vectors:
        """The derivatives (n, 3, 7) of `residuals` by a Sim(3) update, in axes that turn with the collection."""
        offsets = self.points - world_from_source.apply(self.origins)
        bearings = unit(offsets)[:, :, None]
        moved = pivot.jacobian(self.points)
        across = bearings * (bearings.transpose(0, 2, 1) @ moved) - moved
        return across / (lengths(offsets) * self.tolerances)[:, None, None]

    def fit(self, world_from_source: Similarity, gates: Sequence[float]) -> Similarity:
        """Takes one Gauss-Newton step on Tukey's loss for each gate, which is in tolerances."""
        pivot = self.pivot(world_from_source)
        for gate in gates:
            near = self[self.errors(world_from_source) < gate]
            if len(near) < 4:
                break
            residuals = near.residuals(world_from_source)
            weights = np.square(1 - np.square(lengths(residuals) / gate))[:, None]
            equations = NormalEquations.of(near.jacobian(world_from_source, pivot), residuals, weights)
            world_from_source = pivot.update(equations.solve(damping=1e-7, max_step=0.3)) @ world_from_source
        return world_from_source


def crossings(origins: Vectors, rays: Vectors, other_origins: Vectors, other_rays: Vectors) -> Vectors:
    """Where each ray comes nearest to the other of its pair. It is its origin if they part."""
    across = np.cross(other_rays, np.cross(rays, other_rays))
    along = (across * (other_origins - origins)).sum(axis=1) / np.maximum((across * rays).sum(axis=1), 1e-12)
    return origins + np.maximum(along, 0)[:, None] * rays


def lengths(vectors: Vectors) -> Vectors:
    return np.sqrt(np.einsum("ni,ni->n", vectors, vectors))


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(lengths(vectors), 1e-300)[:, None]
