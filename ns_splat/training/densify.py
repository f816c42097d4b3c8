"""Growing to a budget: faded and unseen Gaussians go, and those that the photos pull at hardest are split."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.shapes import axes
from shared_cuda import morton_order
from shared_cuda.projection import INVERSE_HEIGHT, INVERSE_WIDTH, PULL

_FADED = 0.005
# Two halves this far out along the longest axis, in its deviations, and this much smaller, look like their parent.
_OFFSET, _ALONG, _ACROSS, _OPACITY = 0.8, 0.6, 0.9, 0.6


@dataclass(frozen=True)
class Demand:
    """What the photos have asked of each Gaussian."""

    table: Float[Tensor, "3 n"]
    """The sum of its pulls, the number of views that they came from, and the steps since the last."""

    @property
    def scores(self) -> Float[Tensor, " n"]:
        """Between the sum, which starves what few photos see, and the mean, which lavishes Gaussians on it."""
        return self.table[0] / self.table[1].clamp_min(1).sqrt()

    @property
    def idle(self) -> Float[Tensor, " n"]:
        return self.table[2]

    def note(self, footprints: Float[Tensor, "n 8"], focal: float) -> None:
        """After the backward pass. Pull over angular size is the absolute gradient of the position (AbsGS)."""
        assert footprints.grad is not None
        pulls = footprints.grad[:, PULL]
        seen = pulls > 0
        self.table[0].addcmul_(
            pulls, (footprints[:, INVERSE_WIDTH] * footprints[:, INVERSE_HEIGHT]).sqrt_(), value=focal
        )
        self.table[1].add_(seen)
        self.table[2].add_(1).mul_(~seen)

    def restarted(self, rows: Int[Tensor, " m"]) -> Demand:
        table = self.table[:, rows]
        table[:2] = 0
        return Demand(table)


def densified(
    gaussians: Gaussians[Tensor], scores: Float[Tensor, " n"], unseen: Bool[Tensor, " n"], count: int
) -> tuple[Gaussians[Tensor], Int[Tensor, " m"], Bool[Tensor, " m"]]:
    """Up to `count` Gaussians in Morton order, the row that each came from, and which of them are halves."""
    kept = (gaussians.logit_opacities > math.log(_FADED / (1 - _FADED))) & ~unseen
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
    result.logit_opacities[halves] = (_OPACITY * split.logit_opacities.sigmoid()).logit()
    return result, rows, halves
