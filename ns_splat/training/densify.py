"""Densification by gradient: faded and unseen Gaussians go, and those with the largest absolute gradients split."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.shapes import axes
from shared_cuda import Adam, morton_order

FADED = 0.005
_LEAST = 1e-30  # score
# Two halves this far out along the longest axis, in its deviations, and this much smaller, look like their parent.
_OFFSET, _ALONG, _ACROSS, _OPACITY = 0.8, 0.6, 0.9, 0.6

Resized = tuple[Gaussians[Tensor], Int[Tensor, " m"], Bool[Tensor, " m"]]
"""New Gaussians in Morton order, the old row that each came from, and which of them share their parent."""


class Densifier(ABC):
    """A strategy for reaching a budget."""

    def regularise(self, gaussians: Gaussians[Tensor], adam: Adam, time: float, distance: float, step: int) -> None:  # noqa: B027
        """Changes the Gaussians, or their coming Adam step, before each step. By default it does nothing."""

    @abstractmethod
    def scores(self, gaussians: Gaussians[Tensor], statistics: Float[Tensor, "n 3"]) -> Float[Tensor, " n"]:
        """How much each Gaussian deserves to multiply. `statistics` are those that a `Tally` keeps."""

    @abstractmethod
    def resized(
        self, gaussians: Gaussians[Tensor], scores: Tensor, unseen: Tensor, count: int, exactly: bool, seed: int
    ) -> Resized:
        """Up to `count` Gaussians, or `exactly` as many. No photo has shown those that are `unseen` for a while."""


class GradientDensifier(Densifier):
    def scores(self, gaussians: Gaussians[Tensor], statistics: Tensor) -> Tensor:
        return gradient_scores(statistics)

    def resized(
        self, gaussians: Gaussians[Tensor], scores: Tensor, unseen: Tensor, count: int, exactly: bool, seed: int
    ) -> Resized:
        return densified(gaussians, scores, unseen, count, exactly)


def gradient_scores(statistics: Float[Tensor, "n 3"]) -> Float[Tensor, " n"]:
    """Between the sum of the absolute gradients, which starves what few photos see, and the mean, which favours it."""
    return statistics[:, 0] / statistics[:, 1].clamp_min(1).sqrt()


def living(gaussians: Gaussians[Tensor]) -> Bool[Tensor, " n"]:
    """Those that have not faded, or all if all have."""
    kept = gaussians.logit_opacities > math.log(FADED / (1 - FADED))
    return kept if kept.any() else ~kept


def picked(weights: Float[Tensor, " n"], draws: Float[Tensor, " m"]) -> Int[Tensor, " m"]:
    """The rows that draws from 0 to 1 fall on, where each row is as wide as its weight."""
    cumulative = weights.double().cumsum(dim=0)  # torch.multinomial stops at 2^24 categories.
    rows = torch.searchsorted(cumulative, draws.to(cumulative) * cumulative[-1], right=True)
    return rows.clamp_(max=len(weights) - 1)


def densified(
    gaussians: Gaussians[Tensor],
    scores: Float[Tensor, " n"],
    unseen: Bool[Tensor, " n"],
    count: int,
    exactly: bool = False,
) -> Resized:
    """Up to `count` Gaussians.

    Each is split once at most, and only if it has a score, unless they must come to `count` `exactly`.
    """
    kept = living(gaussians) & ~unseen
    if not kept.any():
        kept = ~kept
    scores = scores * kept
    if kept.sum() > count:
        kept[scores.masked_fill(~kept, -1).topk(len(kept) - count, largest=False).indices] = False
    parents = scores.topk(max(0, min(count - int(kept.sum()), int((scores > 0).sum())))).indices
    kept[parents] = False
    rows = torch.cat([kept.nonzero()[:, 0], parents, parents])
    sides = torch.zeros(len(rows), device=rows.device)
    sides[len(rows) - 2 * len(parents) :] = torch.tensor([1.0, -1.0]).repeat_interleave(len(parents))
    order = morton_order(gaussians.means[rows])
    rows, sides = rows[order], sides[order]

    result, halves = gaussians[rows], sides != 0
    split = result[halves]
    longest = torch.nn.functional.one_hot(split.log_scales.argmax(dim=1), 3).float()
    result.means[halves] += _OFFSET * sides[halves, None] * torch.einsum("nij,nj->ni", axes(split), longest)
    result.log_scales[halves] += longest * math.log(_ALONG / _ACROSS) + math.log(_ACROSS)
    result.logit_opacities[halves] = (_OPACITY * split.logit_opacities.sigmoid()).logit(1.1 * FADED)
    if not exactly or len(result) == count:
        return result, rows, halves
    result, again, quarters = densified(result, scores[rows] + _LEAST, torch.zeros_like(halves), count, exactly)
    return result, rows[again], halves[again] | quarters
