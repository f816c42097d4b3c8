"""A run's steps: those that train the reference, if it needs training, and then those that place the collections."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ns_splat.training.course import Course

_MOST_ROUNDS = 60  # More gain nothing, so further steps pass without one.


@dataclass
class Schedule:
    training: Course | None
    placing_steps: int
    step: int = 0

    @property
    def training_steps(self) -> int:
        return 0 if self.training is None else self.training.steps

    @property
    def steps(self) -> int:
        return self.training_steps + self.placing_steps

    def round(self) -> float | None:
        """The time, from 0 to 1, of the round that this step takes, if it takes one."""
        done, rounds = self.step - self.training_steps, min(self.placing_steps, _MOST_ROUNDS)
        due = done * rounds % self.placing_steps < rounds
        return done / self.placing_steps if due else None

    def reschedule(self, steps: int) -> None:
        """The training takes up the change, unless it is over."""
        if self.training is not None and self.step < self.training_steps:
            self.training.reschedule(max(self.step + 1, steps - self.placing_steps))
        self.placing_steps = max(1, steps - self.training_steps)

    def state_dict(self) -> dict[str, Any]:
        training = None if self.training is None else self.training.state_dict()
        return {"training": training, "placing_steps": self.placing_steps, "step": self.step}
