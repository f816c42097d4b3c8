"""The grid that a SOG rounds positions to."""

from __future__ import annotations

import numpy as np

from ns_splat.files.splats import packing, precision

LAST = 65535


class Grid:
    """16 bits for each coordinate, evenly spaced in the signed logarithm, across the box that holds some means."""

    def __init__(self, means: np.ndarray) -> None:
        self.start, self.end = _signed_log(precision.bounds(means))

    def indices(self, points: np.ndarray) -> np.ndarray:
        """(3, n): the nodes that are nearest to points (n, 3)."""
        logs = _signed_log(packing.planes(points).astype(np.float64)) - self.start[:, None]
        spans = np.where(self.end > self.start, self.end - self.start, 1)
        return packing.rounded(logs * (LAST / spans)[:, None], LAST, np.uint16)

    def points(self, indices: np.ndarray) -> np.ndarray:
        """(n, 3): where the nodes (3, n) lie."""
        logs = self.start + (self.end - self.start) / LAST * indices.T
        return np.copysign(np.expm1(np.abs(logs)), logs)

    def spacings(self, points: np.ndarray) -> np.ndarray:
        """(n, 3): how far apart the nodes are at the points."""
        return (self.end - self.start) / LAST * (1 + np.abs(points))

    def errors(self, points: np.ndarray) -> np.ndarray:
        """How far rounding moves each point."""
        return np.linalg.norm(self.points(self.indices(points)) - points, axis=1)


def _signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)
