"""How far apart two similarities are, and dropping those that repeat another."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from ns_splat.scene.similarity import Similarity, Vectors

Item = TypeVar("Item")


def degrees_between(first: Similarity, second: Similarity) -> float:
    """The angle of the rotation that takes one's rotation to the other's."""
    return math.degrees(Rotation.from_matrix(first.rotation.T @ second.rotation).magnitude())


def distance_between(first: Similarity, second: Similarity, points: Vectors) -> float:
    """The root mean square of how far apart the two similarities put the points."""
    return float(np.sqrt(np.square(first.apply(points) - second.apply(points)).sum(axis=1).mean()))


def distinct(
    ranked: Iterable[Item],
    points: Vectors,
    tolerance: Callable[[Similarity], float],
    degrees: float = 180.0,
    pose_of: Callable[[Any], Similarity] = lambda item: item,
) -> list[Item]:
    """The items whose pose does not repeat that of an earlier one (non-maximum suppression).

    A pose repeats another if it puts `points` within `tolerance(pose)` of it, and is turned by at most `degrees`.
    """
    kept: list[Item] = []
    for item in ranked:
        pose = pose_of(item)
        limit = tolerance(pose)
        near = (other for other in map(pose_of, kept) if distance_between(pose, other, points) < limit)
        if not any(degrees_between(pose, other) <= degrees for other in near):
            kept.append(item)
    return kept
