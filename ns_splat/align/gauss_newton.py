"""Gauss-Newton for similarities.

A step is seven numbers: a rotation vector, a translation and a log scale, all about a `Pivot`. A method linearises
its own residuals into `NormalEquations`, solves them, and applies `pivot.update(step)`. Where the residuals are cheap,
`adjust` does all of that, for any number of poses.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ns_splat.scene.similarity import Similarity, Vectors

_DIFFERENCE = 1e-5  # The step of a finite difference. It is large enough for survey coordinates.


class Pivot(NamedTuple):
    """The point that a step turns and scales about, and the unit of its translation.

    All seven numbers of a step move a point that is `length` from `centre` about equally far, in any units.
    """

    centre: Vectors
    length: float

    def update(self, step: Vectors) -> Similarity:
        """The Sim(3) update of a step, to be multiplied onto a pose from the left. A step of six numbers is rigid."""
        rotation = Rotation.from_rotvec(step[:3]).as_matrix()
        scale = math.exp(step[6]) if len(step) > 6 else 1.0
        about = Similarity(rotation, self.centre + self.length * step[3:6], scale)
        return about @ Similarity(translation=-self.centre)

    def jacobian(self, points: Vectors) -> Vectors:
        """The derivatives (n, 3, 7) of `update(step).apply(points)` by the step, at zero."""
        offsets = points - self.centre
        derivatives = np.zeros((len(offsets), 3, 7))
        derivatives[:, [1, 2, 0], [2, 0, 1]] = offsets
        derivatives[:, [2, 0, 1], [1, 2, 0]] = -offsets
        derivatives[:, :, 3:6] = self.length * np.eye(3)
        derivatives[:, :, 6] = offsets
        return derivatives


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """A cost to second order in a step. Those of several terms are added, and may be multiplied by a weight."""

    hessian: Vectors
    gradient: Vectors

    @staticmethod
    def of(jacobian: Vectors, residuals: Vectors, weights: Vectors | None = None) -> NormalEquations:
        """For a weighted sum of squares. `jacobian` has one more axis than `residuals`; `weights` are broadcast."""
        rows = jacobian.reshape(-1, jacobian.shape[-1])
        weighted = rows if weights is None else rows * np.broadcast_to(weights, residuals.shape).reshape(-1, 1)
        return NormalEquations(weighted.T @ rows, weighted.T @ residuals.ravel())

    def __add__(self, other: NormalEquations) -> NormalEquations:
        return NormalEquations(self.hessian + other.hessian, self.gradient + other.gradient)

    def __rmul__(self, weight: float) -> NormalEquations:
        return NormalEquations(weight * self.hessian, weight * self.gradient)

    def solve(self, damping: float, max_step: float = math.inf, free: int | None = None) -> Vectors:
        """The step that lowers the cost most, shortened until none of its numbers exceeds `max_step`.

        `damping` is a share of the mean curvature, so what the residuals leave open stays as it is. Only the first
        `free` numbers are solved for, and the others are zero: six keep the scale.
        """
        hessian = self.hessian[:free, :free]
        ridge = damping * hessian.diagonal().mean() + 1e-30
        step = np.zeros(len(self.gradient))
        step[:free] = -np.linalg.solve(hessian + ridge * np.eye(len(hessian)), self.gradient[:free])
        return step / max(1.0, float(np.abs(step).max()) / max_step)


class Term(NamedTuple):
    """Part of the cost of `adjust`: `residuals` is called with the poses that have these `indices`."""

    residuals: Callable[..., Vectors]
    indices: Sequence[int]


def adjust(
    poses: Sequence[Similarity],
    pivots: Mapping[int, Pivot],
    terms: Sequence[Term],
    rigid: bool = False,
    robust: bool = True,
    iterations: int = 20,
) -> list[Similarity]:
    """The poses with the lowest cost that Gauss-Newton reaches. Only those that have a pivot move.

    The cost is Cauchy's loss of the residuals, or their squares if not `robust`. Derivatives are finite differences.
    """
    size = 6 if rigid else 7
    columns = dict(zip(pivots, np.arange(size * len(pivots)).reshape(-1, size), strict=True))
    terms = [term for term in terms if columns.keys() & term.indices]

    def cost(at: Sequence[Similarity]) -> float:
        squares = (np.square(residuals(*(at[index] for index in indices))) for residuals, indices in terms)
        return sum(float((np.log1p(each) if robust else each).sum()) for each in squares)

    current = list(poses)
    best = list(poses)
    lowest = cost(best)
    for _ in range(iterations if terms else 0):
        steps = _DIFFERENCE * np.eye(size)
        varied = {index: [pivot.update(step) @ current[index] for step in steps] for index, pivot in pivots.items()}
        step = _linearise(terms, current, varied, columns, robust).solve(damping=1e-7, max_step=0.3)
        for index, pivot in pivots.items():
            current[index] = pivot.update(step[columns[index]]) @ current[index]
        if (reached := cost(current)) < lowest:
            lowest = reached
            best = list(current)
        if np.abs(step).max() < _DIFFERENCE:
            break
    return best


def _linearise(
    terms: Sequence[Term],
    poses: Sequence[Similarity],
    varied: Mapping[int, Sequence[Similarity]],
    columns: Mapping[int, np.ndarray],
    robust: bool,
) -> NormalEquations:
    """`varied` holds each free pose after a small step in each of its numbers, and `columns` their places in a step."""
    count = sum(map(len, columns.values()))
    total = NormalEquations(np.zeros((count, count)), np.zeros(count))
    for residuals, indices in terms:
        free = [index for index in indices if index in columns]
        here = residuals(*(poses[index] for index in indices)).ravel()
        moved = [
            residuals(*(pose if other == index else poses[other] for other in indices)).ravel()
            for index in free
            for pose in varied[index]
        ]
        jacobian = (np.stack(moved, axis=1) - here[:, None]) / _DIFFERENCE
        part = NormalEquations.of(jacobian, here, 1 / (1 + here**2) if robust else None)
        at = np.concatenate([columns[index] for index in free])
        total.hessian[np.ix_(at, at)] += part.hessian
        total.gradient[at] += part.gradient
    return total
