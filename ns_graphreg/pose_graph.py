"""One frame for any number of splats, from the pairs that registered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from ns_splat.align.solving import distance_between, nudge
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.similarity import Similarity

_CONSISTENT = 0.05  # of the size of what an edge's splats share


@dataclass(frozen=True, eq=False)
class Edge:
    fixed: int
    moving: int
    fixed_from_moving: Similarity
    weight: float
    points: NDArray[np.float64]
    """Where the two overlap, in the moving splat's frame."""

    def gap(self, poses: dict[int, Similarity]) -> float:
        implied = poses[self.fixed].inverse() @ poses[self.moving]
        size = 2 * bounding_sphere(self.points)[1] * self.fixed_from_moving.scale
        return distance_between(self.fixed_from_moving, implied, self.points) / size


def solve(edges: Sequence[Edge], rigid: bool) -> tuple[dict[int, Similarity], list[Edge]]:
    """`first_from_splat` for the splats that edges join to splat 0, and the edges that agree with that."""
    ranked = sorted(edges, key=lambda edge: -edge.weight)

    def agreeing(poses: dict[int, Similarity]) -> list[Edge]:
        return [edge for edge in ranked if {edge.fixed, edge.moving} <= poses.keys() and edge.gap(poses) < _CONSISTENT]

    # The strongest edge may be the wrong one, so the trees that do without each edge compete too.
    trees = [_tree([edge for edge in ranked if edge is not left_out]) for left_out in (None, *ranked)]
    poses = max(trees, key=lambda tree: sum(edge.weight for edge in agreeing(tree)))
    kept = agreeing(poses)
    return _adjusted(poses, kept, rigid), kept


def _tree(ranked: Sequence[Edge]) -> dict[int, Similarity]:
    poses = {0: Similarity()}
    while edge := next((edge for edge in ranked if (edge.fixed in poses) != (edge.moving in poses)), None):
        if edge.fixed in poses:
            poses[edge.moving] = poses[edge.fixed] @ edge.fixed_from_moving
        else:
            poses[edge.fixed] = poses[edge.moving] @ edge.fixed_from_moving.inverse()
    return poses


def _adjusted(poses: dict[int, Similarity], edges: Sequence[Edge], rigid: bool) -> dict[int, Similarity]:
    """Spreads the error of loops. A splat that is where it was stays there."""
    free = [index for index, pose in poses.items() if not np.array_equal(pose.matrix, np.eye(4))]
    if len(edges) < len(poses) or not free:
        return poses
    pivot, length = bounding_sphere(np.vstack([poses[edge.moving].apply(edge.points) for edge in edges]))

    def moved(steps: NDArray[np.float64]) -> dict[int, Similarity]:
        rows = np.pad(steps.reshape(len(free), -1), ((0, 0), (0, int(rigid))))
        return poses | {index: nudge(row, pivot, length) @ poses[index] for index, row in zip(free, rows, strict=True)}

    def residuals(steps: NDArray[np.float64]) -> NDArray[np.float64]:
        now = moved(steps)
        gaps = (
            ((now[edge.fixed] @ edge.fixed_from_moving).apply(edge.points) - now[edge.moving].apply(edge.points))
            * (edge.weight / length / np.sqrt(len(edge.points)))
            for edge in edges
        )
        return np.concatenate([gap.ravel() for gap in gaps])

    return moved(least_squares(residuals, np.zeros(len(free) * (6 if rigid else 7)), diff_step=1e-6).x)
