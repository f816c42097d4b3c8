"""Shrinking a splat that has no photos: merge it, and then tune one piece after the other to look like the input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from ns_reorg.fresh_views import TUNED_PIECE, FreshViews
from ns_reorg.imitation import Imitation
from ns_splat import ranks
from ns_splat.scene.blocks import assign
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import parameters_of
from ns_splat.shrinking import FileSize, MergeTree, merged
from ns_splat.shrinking.views import Reference
from ns_splat.training import moments
from ns_splat.training.course import Course, Stage
from ns_splat.training.divergence import DivergenceCheck
from ns_splat.training.fit import Fit
from ns_splat.training.recipe import CONTINUE
from ns_splat.training.state import packed, unpacked
from ns_splat.training.targets import Targets
from shared_cuda import Comparison

RENDERS = 24
"""The stored renders of the input. They serve the report and the viewer, and no step trains on them."""

_STEPS_FOR_A_PIECE = 400
_GAUSSIANS_PER_STEP = 500  # A near view shows only a part of a large piece, which therefore needs more of them.
_LEAST_EFFORT = 0.4  # The share of those steps for a splat that loses few Gaussians, or is only rounded.
_JUDGED = 16  # The views that say whether tuning has improved a piece.
_ROUNDED_FROM = 0.8  # Under a size, the share of the steps before the Gaussians are rounded as the file will be.
_ROOM = 0.995  # of a file's size. The last steps change the values, and so how well they compress.


def default_steps(original: int, budget: int) -> int:
    """For an input of `original` Gaussians. The fewer of them are merged, the less there is to mend."""
    pieces = 2 ** max(0, math.ceil(math.log2(original / TUNED_PIECE)))
    steps = pieces * _STEPS_FOR_A_PIECE + original / _GAUSSIANS_PER_STEP
    return round(int(steps * max(_LEAST_EFFORT, 1 - budget / original)), -1)


class Goal(Targets):
    """What takes the place of photos: fresh views of the input, and the file that the result must fit, if any."""

    def __init__(self, views: FreshViews, renders: Sequence[Photo], size: FileSize | None) -> None:
        super().__init__(renders, views.original.means.device, views.seed)
        self.views = views
        self.size = size


class PiecewiseFit(Fit):
    """Gives each piece an equal share of the steps.

    Under a size, positions and higher SH bands are then rounded as the file will round them, and in a second pass the
    other parameters make up for that. Nothing of a fit to photos applies, so it shares only the interface of `Fit`.
    """

    def __init__(self, gaussians: Gaussians[Tensor], targets: Targets, *_: Any) -> None:
        assert isinstance(targets, Goal)
        self.gaussians = gaussians
        self._views = targets.views
        self._size = targets.size
        self._divergence = DivergenceCheck()
        self._rounded = False
        self._spans: list[tuple[int, int, int]] = []
        """The pieces that have Gaussians left: the number of each, its first row and the row after its last."""
        self._current = -1
        self._imitation: Imitation | None = None
        self._untuned = gaussians[:0].map(Tensor.clone)

    def step(self, step: int, start: float, end: float) -> Comparison:
        """Every rank takes the steps of all, which are too short to be worth sharing."""
        if self._size is not None and start >= _ROUNDED_FROM:
            self._round()
        if not self._spans:
            self._sort_by_piece()
        turn = 1.0 if self._size is None else _ROUNDED_FROM
        time = (start - turn) / (1 - turn) if self._rounded else start / turn
        current, progress = divmod(time * len(self._spans), 1)
        if self._imitation is None or current != self._current:
            self._end_piece()
            self._begin_piece(int(current))
        assert self._imitation is not None
        views = self._views.views[self._spans[self._current][0]]
        for number in range(step, step + ranks.count()):
            random = np.random.default_rng([self._views.seed, 2, number])
            comparison = self._imitation.step(views.camera(self._views.seed, 1, number), progress, random)
        if self._divergence.note(comparison.mse):
            self.is_sound()
        if math.isclose(end, 1):
            self._end_piece()
            self._round()
        return comparison

    def whole(self) -> Gaussians[Tensor]:
        return self.gaussians

    def is_sound(self) -> bool:
        return self._divergence.check(parameters_of(self.gaussians))

    def agree(self) -> None:
        """Only rank 0's Gaussians are kept, and no rank waits for another."""

    def state_dict(self) -> dict[str, Any]:
        state = {"rounded": self._rounded, "spans": self._spans}
        if self._imitation is None:
            return state
        adam = self._imitation.adam
        return state | {"piece": self._current, "untuned": packed(self._untuned), "adam": (adam.steps, adam.moments)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Checkpoints up to 0.5.0 have none of these keys, and go on with a fresh optimiser."""
        device = self.gaussians.means.device
        self._rounded = state.get("rounded", False)
        self._spans = state.get("spans", [])
        if "piece" in state:
            adam = self._begin_piece(state["piece"]).adam
            self._untuned = unpacked(state["untuned"], device)
            moments.restore(adam, state["adam"][0], state["adam"][1], device)

    def _sort_by_piece(self) -> None:
        pieces, order = self._views.pieces_at(self.gaussians.means).sort(stable=True)
        self.gaussians = self.gaussians[order]
        numbers, counts = (values.tolist() for values in pieces.unique_consecutive(return_counts=True))
        ends = np.cumsum(counts).tolist()
        self._spans = [(number, end - count, end) for number, count, end in zip(numbers, counts, ends, strict=True)]

    def _begin_piece(self, current: int) -> Imitation:
        number, first, end = self._spans[current]
        small = self.gaussians[first:end]
        self._current = current
        self._untuned = small.map(Tensor.clone)
        self._imitation = Imitation(small, self._views.piece(number), self._rounded)
        self._divergence = DivergenceCheck()
        return self._imitation

    def _end_piece(self) -> None:
        """Undoes the tuning if it did harm. Where merging loses next to nothing, the noise of Adam can lose more."""
        if (imitation := self._imitation) is None:
            return
        cameras = self._views.views[self._spans[self._current][0]].cameras(_JUDGED, self._views.seed, 3)
        reference = Reference(imitation.original, cameras)
        if not reference.error(imitation.small) < reference.error(self._untuned):
            assign(imitation.small, self._untuned)  # type: ignore[arg-type]
        self._imitation = None

    def _round(self) -> None:
        """Once, under a size. It also merges the few Gaussians that the file turns out to have no room for."""
        if self._size is None or self._rounded:
            return
        self._end_piece()
        size = replace(self._size, limit=int(_ROOM * self._size.limit))
        tuned = self.gaussians.numpy()
        if not size.holds(rounded := size.rounded(tuned)):
            tree = MergeTree(tuned)
            tuned = tree.cut(len(size.fitted(rounded, lambda _, count: size.rounded(tree.cut(count)))))
        self.gaussians = size.as_stored(tuned).to(self.gaussians.means.device)
        self._rounded = True
        self._spans = []


class ShrinkingCourse(Course):
    """Starts from the merges that cost the fresh views least."""

    STAGES = (Stage("shrink", CONTINUE),)
    """`PiecewiseFit` has rates of its own, and reads no recipe."""

    def __init__(self, gaussians: Gaussians[Tensor], goal: Goal, steps: int, budget: int) -> None:
        if len(gaussians) > budget:
            gaussians = merged(gaussians.numpy(), budget, goal.views.shown()).to(goal.device)
        super().__init__(gaussians, goal, self.STAGES, steps, budget, PiecewiseFit)
