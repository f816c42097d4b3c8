"""A step of several ranks: each renders another photo, and all take one Adam step on the mean gradient.

The steps are then fewer by as many times as there are ranks, and longer to make up for it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace

import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat import ranks
from ns_splat.training.recipe import Recipe

_BETAS = (0.9, 0.99)
# Rates grow as this power of the ranks. One half makes up for the fewer steps where gradients are noise, and one where
# all photos agree.
_GROWTH = 0.75


def batched(recipe: Recipe) -> Recipe:
    rates = (field.name for field in fields(recipe) if field.name.endswith("_rate"))
    return replace(recipe, **{name: getattr(recipe, name) * ranks.count() ** _GROWTH for name in rates})


def betas() -> tuple[float, float]:
    """Adam's memory spans the same number of photos."""
    return _BETAS[0] ** ranks.count(), _BETAS[1] ** ranks.count()


@contextmanager
def pooling(trained: Sequence[Tensor], statistics: Sequence[Float[Tensor, "n 3"]], log_gains: Tensor) -> Iterator[None]:
    """Afterwards the gradients, densification statistics and exposures hold what the block did on every rank."""
    earlier, gains = [each.clone() for each in statistics], log_gains.clone()
    for each in statistics:
        each.zero_()
    yield
    gradients = [torch.zeros_like(values) if values.grad is None else values.grad for values in trained]
    ranks.add_up([*gradients, *statistics, log_gains.sub_(gains)])
    for values, gradient in zip(trained, gradients, strict=True):
        values.grad = gradient.div_(ranks.count())
    for each, before in zip(statistics, earlier, strict=True):
        each[:, 2] = (each[:, 2] + before[:, 2]) * (each[:, 1] == 0)
        each[:, :2] += before[:, :2]
    log_gains += gains
