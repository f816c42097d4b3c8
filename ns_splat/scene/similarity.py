"""Rotation, uniform scale and translation."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vectors = NDArray[np.float64]

_TOLERANCE = 1e-3  # Matrices printed with four decimals still count as similarities.


@dataclass(frozen=True, eq=False)
class Similarity:
    """`x -> scale * rotation @ x + translation`, in float64. Name instances `target_from_source`."""

    rotation: NDArray[np.float64] = field(default_factory=lambda: np.eye(3))
    translation: NDArray[np.float64] = field(default_factory=lambda: np.zeros(3))
    scale: float = 1.0

    @staticmethod
    def from_matrix(matrix: ArrayLike) -> Similarity:
        """The similarity of a 4x4 or 3x4 matrix. Raises ValueError if it shears, mirrors, projects or is not finite."""
        rows = np.asarray(matrix, dtype=np.float64)
        if rows.shape not in ((3, 4), (4, 4)) or not np.isfinite(rows).all():
            raise ValueError("expected a 4x4 matrix of finite numbers")
        if len(rows) == 4 and not np.allclose(rows[3], [0, 0, 0, 1], atol=_TOLERANCE):
            raise ValueError("the matrix's last row is not 0 0 0 1")
        left, stretch, right = np.linalg.svd(rows[:3, :3])
        if np.linalg.det(left @ right) < 0 or stretch[2] <= stretch[0] * (1 - 10 * _TOLERANCE):
            raise ValueError("the matrix is not a rotation with a uniform scale")
        return Similarity(left @ right, rows[:3, 3].copy(), float(stretch.mean()))

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The similarity as a 4x4 matrix that multiplies column vectors."""
        matrix = np.eye(4)
        matrix[:3, :3] = self.scale * self.rotation
        matrix[:3, 3] = self.translation
        return matrix

    def inverse(self) -> Similarity:
        return Similarity(self.rotation.T, -self.rotation.T @ self.translation / self.scale, 1 / self.scale)

    def __matmul__(self, first: Similarity) -> Similarity:
        return Similarity(self.rotation @ first.rotation, self.apply(first.translation), self.scale * first.scale)

    def apply(self, points: ArrayLike) -> NDArray[np.float64]:
        """Maps points of shape (..., 3)."""
        return np.asarray(points, dtype=np.float64) @ (self.scale * self.rotation).T + self.translation
