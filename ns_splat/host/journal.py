"""What a run notes as it goes, for its report."""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ns_splat.training.course import Course
from ns_splat.training.scoring import decibels

_CURVE_POINTS = 100


@dataclass
class Journal:
    seconds: dict[str, float] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    curve: list[tuple[int, float]] = field(default_factory=list)
    """Steps, and the training PSNR since the point before."""

    def __post_init__(self) -> None:
        self._lap_start = time.perf_counter()
        self._errors: list[Tensor] = []  # Left on the device, so that a step never waits for it.

    def lap(self, name: str) -> None:
        """Books the wall time since the last lap."""
        now = time.perf_counter()
        self.seconds[name] = self.seconds.get(name, 0.0) + now - self._lap_start
        self._lap_start = now

    def note_step(self, course: Course, mse: Tensor) -> None:
        self._errors.append(mse)
        if len(self._errors) * _CURVE_POINTS >= course.steps:
            self.curve.append((course.step, decibels(float(torch.stack(self._errors).mean()))))
            self._errors.clear()
        self.lap(course.stage.name)

    def take_over(self, stored: dict[str, Any]) -> None:
        """From the run that is resumed."""
        self.seconds, self.curve = stored["seconds"], stored["curve"]
        self.notices[:] = stored["notices"]

    def stored(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
