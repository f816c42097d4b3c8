"""A run's stages, one after the other, one step at a time."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from ns_splat import ranks
from ns_splat.scene.gaussians import Gaussians
from ns_splat.training.fit import Fit
from ns_splat.training.recipe import CONTINUE, Recipe
from ns_splat.training.targets import Targets
from ns_splat.training.unseen import set_aside
from shared_cuda import Comparison

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    name: str
    recipe: Recipe
    share: float = 1.0
    """Of the steps, relative to the other stages'."""
    prepare: Callable[[Gaussians[Tensor], int], Gaussians[Tensor]] | None = None
    """Makes a given number of Gaussians for the stage to start from, in place of those that the photos show.
    The others are set aside until the recipe's last densification."""
    recount: Callable[[Gaussians[Tensor]], int] | None = None
    """Gives a last stage that does not densify another budget, from the Gaussians that it is given."""
    fit: type[Fit] | None = None
    """What takes its steps, in place of the course's."""


_NOTABLE = 0.05
_EXTRA = Stage("continue", CONTINUE)


class Course:
    """Takes Gaussians through the stages in `steps` steps. Those that it is given are not changed.

    `fit` makes what takes the steps, also those that are added after the last stage.
    """

    def __init__(
        self,
        gaussians: Gaussians[Tensor],
        targets: Targets,
        stages: Sequence[Stage],
        steps: int,
        budget: int,
        fit: Callable[..., Fit] = Fit,
    ) -> None:
        self._usual_fit = fit
        self.targets = targets
        self.stages = stages
        self.budget = budget
        self.step = 0
        self.stage_input = gaussians
        """What the current stage was given."""
        self._fit: Fit | None = None
        self._index = -1
        # The current stage is at the time `_time` at step `_since`. `_ends` holds each stage's last step plus one.
        self._time, self._since = 0.0, 0
        self._ends = _ends([stage.share for stage in stages], 0, steps)

    @property
    def gaussians(self) -> Gaussians[Tensor]:
        return self.stage_input if self._fit is None else self._fit.gaussians

    @property
    def steps(self) -> int:
        return self._ends[-1]

    @property
    def stage(self) -> Stage:
        """The one that took the last step, or that takes the first."""
        return self.stages[max(0, self._index)] if self._index < len(self.stages) else _EXTRA

    @property
    def between_stages(self) -> bool:
        return self.step in self._ends

    def is_sound(self) -> bool:
        """As `Fit.is_sound`."""
        return self._fit is None or self._fit.is_sound()

    def advance(self) -> Comparison:
        """One step for each rank, or what remains of the stage."""
        while self._fit is None or self.step >= self._ends[self._index]:
            self._begin_next_stage()
            assert self._fit is not None
            self._fit.agree()
        after = min(self.step + ranks.count(), self._ends[self._index])
        comparison = self._fit.step(self.step, self._time_at(self.step), self._time_at(after))
        self.step = after
        return comparison

    def run(self) -> Gaussians[Tensor]:
        """All remaining steps."""
        while self.step < self.steps:
            self.advance()
        return self.gaussians

    def reschedule(self, steps: int) -> None:
        """Fits what remains of the stages into a new total. After a finished course, it trains further as it is."""
        if steps == self.steps or steps <= self.step:
            return
        if self.step >= self.steps:
            self._ends.append(steps)
            return
        current = max(0, self._index)
        remaining = np.diff([self.step, *self._ends[current:]])
        if self._fit is not None:
            self._time, self._since = self._time_at(self.step), self.step
        self._ends[current:] = _ends(remaining.tolist(), self.step, steps)

    def state_dict(self) -> dict[str, Any]:
        """All but the Gaussians."""
        place = {"step": self.step, "index": self._index, "time": self._time, "since": self._since, "ends": self._ends}
        return {**place, "fit": None if self._fit is None else self._fit.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Into a course that was made with the Gaussians of that moment."""
        self.step = state["step"]
        self._index = state["index"]
        self._ends = list(state["ends"])
        self._time = state["time"]
        self._since = state["since"]
        if state["fit"] is not None:
            self._fit = self._new_fit(self.stage_input.map(Tensor.clone), self.targets, self.stage.recipe, self.budget)
            self._fit.load_state_dict(state["fit"])

    def _begin_next_stage(self) -> None:
        if self._fit is not None:
            self.stage_input = self._fit.whole()
        self._fit = None
        self._index += 1
        self._time, self._since = 0.0, self.step
        prepare = self.stage.prepare
        if prepare is None:
            self._fit = self._new_fit(self.stage_input.map(Tensor.clone), self.targets, self.stage.recipe, self.budget)
            return
        budget = self.budget if self.stage.recount is None else self.stage.recount(self.stage_input)
        shown, spared = set_aside(self.stage_input, self.targets.photos, budget)
        if len(spared) > _NOTABLE * budget:
            logger.info(f"{len(spared):,} Gaussians are out of the photos' sight, and are kept as they are.")
        self._fit = self._new_fit(prepare(shown, budget - len(spared)), self.targets, self.stage.recipe, budget, spared)

    @property
    def _new_fit(self) -> Callable[..., Fit]:
        return self.stage.fit or self._usual_fit

    def _time_at(self, step: int) -> float:
        return self._time + (1 - self._time) * (step - self._since) / max(1, self._ends[self._index] - self._since)


def _ends(shares: Sequence[float], first: int, last: int) -> list[int]:
    """The last stage gets a step however few there are, so that every stage is reached."""
    parts = np.cumsum(shares)[:-1] / sum(shares)
    return [min(last - 1, first + round((last - first) * part)) for part in parts.tolist()] + [last]
