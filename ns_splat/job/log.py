"""What a run records as it goes, for its report: the time of each stage, notices, and the training curve."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from ns_splat import progress
from ns_splat.training.scoring import decibels

_CURVE_POINTS = 100


@dataclass
class RunLog:
    seconds: dict[str, float] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    curve: list[tuple[int, float]] = field(default_factory=list)
    """Steps, each with the training PSNR since the point before."""

    def __post_init__(self) -> None:
        self._lap_start = time.perf_counter()
        self._errors: list[Tensor] = []  # Left on the device, so that a step never waits for it.

    def lap(self, stage: str) -> None:
        """Adds the wall time since the last lap to the stage's."""
        now = time.perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + now - self._lap_start
        self._lap_start = now

    def note_error(self, mse: Tensor, step: int, steps: int) -> None:
        self._errors.append(mse)
        if len(self._errors) * _CURVE_POINTS >= steps:
            self.curve.append((step, decibels(float(torch.stack(self._errors).mean()))))
            self._errors.clear()

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seconds = state["seconds"]
        self.curve = state["curve"]
        self.notices[:] = dict.fromkeys([*state["notices"], *self.notices])


@contextmanager
def printing(say: Callable[[str], None], notices: list[str]) -> Iterator[None]:
    """Prints progress and the `ns_splat` logger's notices. Each notice is printed once, and added to `notices`."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            message = record.getMessage()
            if record.name == progress.logger.name:
                say(message)
            elif message not in notices:
                notices.append(message)
                say(message)

    logger = logging.getLogger("ns_splat")
    handler = Handler()
    levels = {each: each.level for each in (logger, progress.logger)}
    logger.setLevel(logging.INFO)
    progress.logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        for each, level in levels.items():
            each.setLevel(level)
