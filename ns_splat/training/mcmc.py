"""3DGS as Markov chain Monte Carlo (Kheradmand et al., 2024), the other way to grow to a budget.

Every Gaussian is pressed to fade and shrink. Faint ones wander, and faded ones start again on top of solid ones.
"""

from __future__ import annotations

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.shapes import axes
from ns_splat.training.densify import FADED, living, picked
from shared_cuda import Adam, morton_order

_PENALTY = 0.001  # on the mean opacity, and on the mean deviation in viewing distances
_NOISE = 8.0  # A tenth of the paper's, as is the penalty. Its values cost short runs about a decibel each.
_GATE, _STILL = 100.0, 0.08  # How sharply the noise ends with opacity, and where it has ended.


def press(gaussians: Gaussians[Tensor], adam: Adam, distance: float) -> None:
    """Adds the penalties' gradients to the coming step, through Adam's moments: the photo's never reach memory."""
    opacities, each = gaussians.logit_opacities.sigmoid(), _PENALTY / len(gaussians)
    gradients = {
        "logit_opacities": each * opacities * (1 - opacities),
        "log_scales": each / (3 * distance) * gaussians.log_scales.exp(),
    }
    for name in gradients.keys() & adam.moments.keys():
        for moment, beta, power in zip(adam.moments[name], adam.betas, (1, 2), strict=True):
            moment.add_(gradients[name] ** power, alpha=(1 - beta) / beta)


def shake(gaussians: Gaussians[Tensor], heat: float, distance: float, seed: int) -> None:
    """Moves faint Gaussians at random along their own shapes. `heat` falls from 1 with the rate of the positions."""
    rows = (gaussians.logit_opacities.sigmoid() < _STILL).nonzero()[:, 0]
    faint = gaussians.with_sh_degree(0)[rows]
    shapes, gate = axes(faint), torch.sigmoid(_GATE * (FADED - faint.logit_opacities.sigmoid()))
    noise = torch.randn(len(rows), 3, 1, generator=torch.Generator(rows.device).manual_seed(seed), device=rows.device)
    moves = (shapes * (shapes * noise).sum(dim=1, keepdim=True)).sum(dim=2)
    gaussians.means[rows] += _NOISE * heat / distance * gate[:, None] * moves


def relocated(
    gaussians: Gaussians[Tensor], count: int, seed: int
) -> tuple[Gaussians[Tensor], Int[Tensor, " count"], Bool[Tensor, " count"]]:
    """`count` Gaussians in Morton order, the row that each came from, and which of them share their place."""
    weights = gaussians.logit_opacities.sigmoid() * living(gaussians)
    rows = weights.topk(min(count, int(weights.count_nonzero()))).indices
    draws = torch.rand(count - len(rows), generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    rows = torch.cat([rows, picked(weights, draws)])
    rows = rows[morton_order(gaussians.means[rows])]
    result, copies = gaussians[rows], rows.bincount()[rows]
    shared = copies > 1
    # Together the copies are as opaque as their parent at its centre, and as wide along a line through it.
    whole, copies = result.logit_opacities[shared, None].sigmoid(), copies[shared, None]
    part = 1 - (1 - whole) ** (1 / copies)
    profile = (-0.5 * torch.linspace(0.125, 3.875, 16, device=rows.device) ** 2).exp()
    together = (1 - (1 - part * profile) ** copies).sum(dim=1, keepdim=True)
    result.log_scales[shared] += (whole * profile.sum() / together).log()
    result.logit_opacities[shared] = part[:, 0].logit(FADED)
    return result, rows, shared
