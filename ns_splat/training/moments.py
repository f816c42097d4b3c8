"""Every edit of Adam's moments. They follow their Gaussians when those are dropped, split, added or widened."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Bool, Int
from torch import Tensor
from torch.nn.functional import pad

from shared_cuda import Adam

HELD_STEPS = 1000
_VAST = 1e36  # It decays with each step.


def select(
    adam: Adam, names: Iterable[str], rows: Int[Tensor, " m"], split: Bool[Tensor, " m"] | None = None, axis: int = 0
) -> None:
    """Gives each new Gaussian the moments of the old one in `rows`. Those that were `split` lose their momentum."""
    for name in adam.moments.keys() & names:
        mean, square = (moment.index_select(axis, rows) for moment in adam.moments[name])
        if split is not None:
            halves = split.view([-1 if other == axis else 1 for other in range(mean.ndim)])
            mean.masked_fill_(halves, 0)
            square.mul_(torch.where(halves, 0.25, 1.0))  # Each half gets about half of the gradient.
        adam.moments[name] = mean, square


def extend(adam: Adam, parameters: dict[str, Tensor]) -> None:
    """Adds zeros for the Gaussians, or the harmonics, that the parameters have gained at their ends."""
    for name, (mean, square) in adam.moments.items():
        gains = [new - old for new, old in zip(parameters[name].shape, mean.shape, strict=True)]
        if any(gains):
            padding = [amount for gain in reversed(gains) for amount in (0, gain)]
            adam.moments[name] = pad(mean, padding), pad(square, padding)


def hold(adam: Adam, parameters: dict[str, Tensor], rows: Bool[Tensor, " n"]) -> None:
    """Keeps the optimiser from moving those Gaussians for `HELD_STEPS`. It divides their steps by a vast moment."""
    for name, values in parameters.items():
        _, square = adam.moments.setdefault(name, (torch.zeros_like(values), torch.zeros_like(values)))
        square[rows] = _VAST


def add_gradient(adam: Adam, name: str, gradient: Tensor) -> None:
    """Adds a regulariser's gradient to the coming step. The photo's own gradient never reaches memory."""
    for moment, beta, power in zip(adam.moments.get(name, ()), adam.betas, (1, 2), strict=False):
        moment.add_(gradient**power, alpha=(1 - beta) / beta)


def restore(adam: Adam, steps: int, stored: dict[str, Any], device: torch.device) -> None:
    """From a checkpoint."""
    adam.steps = steps
    adam.moments = {name: (mean.to(device), square.to(device)) for name, (mean, square) in stored.items()}
