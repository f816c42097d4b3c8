"""One frame for any number of splats, from the pairs that registered."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ns_splat.align.distances import distance_between
from ns_splat.align.gauss_newton import Pivot, Term, adjust
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.similarity import Similarity, Vectors


@dataclass(frozen=True, eq=False)
class Edge:
    fixed: int
    moving: int
    fixed_from_moving: Similarity
    weight: float
    points: Vectors
    """Where the two overlap, in the moving splat's frame."""

    def gap(self, poses: dict[int, Similarity]) -> float:
        """How far the poses are from agreeing with this edge, as a share of the overlap's size."""
        implied = poses[self.fixed].inverse() @ poses[self.moving]
        size = 2 * bounding_sphere(self.points)[1] * self.fixed_from_moving.scale
        return distance_between(self.fixed_from_moving, implied, self.points) / size


def solve(edges: Sequence[Edge], rigid: bool, max_gap: float = 0.05) -> tuple[dict[int, Similarity], list[Edge]]:
    """`first_from_splat` for the splats that edges join to splat 0, and the edges that agree with that."""
    ranked = sorted(edges, key=lambda edge: -edge.weight)

    def agreeing(poses: dict[int, Similarity]) -> list[Edge]:
        return [edge for edge in ranked if {edge.fixed, edge.moving} <= poses.keys() and edge.gap(poses) < max_gap]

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
    pivot = Pivot(*bounding_sphere(np.vstack([poses[edge.moving].apply(edge.points) for edge in edges])))

    def residuals(edge: Edge, first_from_fixed: Similarity, first_from_moving: Similarity) -> Vectors:
        gaps = (first_from_fixed @ edge.fixed_from_moving).apply(edge.points) - first_from_moving.apply(edge.points)
        return gaps * (edge.weight / pivot.length / np.sqrt(len(edge.points)))

    terms = [Term(partial(residuals, edge), (edge.fixed, edge.moving)) for edge in edges]
    listed = [poses.get(index, Similarity()) for index in range(max(poses) + 1)]
    adjusted = adjust(listed, dict.fromkeys(free, pivot), terms, rigid, robust=False)
    return {index: adjusted[index] for index in poses}
