"""Noticing that training has blown up."""

from __future__ import annotations

import math
import statistics
from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

_WINDOW = 25  # steps
_HOPELESS = 0.05  # A mean squared error, 13 dB. A picture of one colour does about as well.
_RISE = 4.0
_BROKEN = 0.01  # The share of a parameter's values that may be NaN or infinite. Readers drop those few Gaussians.


class Diverged(Exception):
    """The message says what was seen."""


class DivergenceCheck:
    """Over one stage of training. Errors stay on their device, so a GPU is waited for once in a window of steps."""

    def __init__(self) -> None:
        self._errors: deque[Tensor] = deque(maxlen=_WINDOW)
        self._steps, self._best = 0, math.inf

    def note(self, mse: Tensor) -> bool:
        """Whether a `check` is due."""
        self._errors.append(mse)
        self._steps += 1
        return self._steps % _WINDOW == 0

    def check(self, parameters: Sequence[Tensor]) -> bool:
        """Raises `Diverged`, or says whether the last step looked sound too, so that its state is worth keeping."""
        if not self._errors:
            return True
        found = torch.stack([*self._errors, *(values.detach().sum() for values in parameters)]).tolist()
        errors, sums = found[: len(self._errors)], found[len(self._errors) :]
        for values, total in zip(parameters, sums, strict=True):
            if not math.isfinite(total) and values.isfinite().float().mean() < 1 - _BROKEN:
                raise Diverged("its parameters are no longer finite")
        if not math.isfinite(sum(errors)):
            raise Diverged("its loss is no longer finite")
        usual, limit = statistics.median(errors), max(_HOPELESS, _RISE * self._best)
        if usual > limit:
            raise Diverged(f"its mean squared error rose from {self._best:.2g} to {usual:.2g}")
        if len(errors) == _WINDOW:
            self._best = min(self._best, usual)
        return errors[-1] <= limit
