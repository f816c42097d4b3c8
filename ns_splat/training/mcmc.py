"""3DGS as Markov chain Monte Carlo (Kheradmand et al., 2024), the other way to grow to a budget.

Every Gaussian is regularised to fade and shrink. Faint ones wander, and faded ones start again on top of solid ones.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.shapes import axes
from ns_splat.training import moments
from ns_splat.training.densify import FADED, Densifier, Resized, living, picked
from shared_cuda import Adam, morton_order

_PENALTY = 0.001  # on the mean opacity, and on the mean deviation in viewing distances
_NOISE = 8.0  # A tenth of the paper's, as is the penalty. Its values cost short runs about a decibel each.
_NOISE_DECAY = 0.03  # The noise falls to this share over a stage, as the rate of the positions does.
_NOISE_EVERY = 8  # steps. Adding it costs as much as a step.
_GATE, _STILL = 100.0, 0.08  # How sharply the noise ends with opacity, and where it has ended.


class McmcDensifier(Densifier):
    def regularise(self, gaussians: Gaussians[Tensor], adam: Adam, time: float, distance: float, step: int) -> None:
        penalise(gaussians, adam, distance)
        if adam.steps % _NOISE_EVERY == _NOISE_EVERY - 1:
            add_noise(gaussians, math.sqrt(_NOISE_EVERY) * _NOISE_DECAY**time, distance, step)

    def scores(self, gaussians: Gaussians[Tensor], statistics: Tensor) -> Tensor:
        return gaussians.logit_opacities.sigmoid() * living(gaussians)

    def resized(
        self, gaussians: Gaussians[Tensor], scores: Tensor, unseen: Tensor, count: int, exactly: bool, seed: int
    ) -> Resized:
        return relocated(gaussians, scores, count, seed)


def penalise(gaussians: Gaussians[Tensor], adam: Adam, distance: float) -> None:
    """Adds the regulariser on opacity and size to the coming step."""
    opacities = gaussians.logit_opacities.sigmoid()
    weight = _PENALTY / len(gaussians)
    moments.add_gradient(adam, "logit_opacities", weight * opacities * (1 - opacities))
    moments.add_gradient(adam, "log_scales", weight / (3 * distance) * gaussians.log_scales.exp())


def add_noise(gaussians: Gaussians[Tensor], scale: float, distance: float, seed: int) -> None:
    """Moves faint Gaussians at random along their own shapes."""
    device = gaussians.means.device
    opacities = gaussians.logit_opacities.sigmoid()
    gate = torch.sigmoid(_GATE * (FADED - opacities)) * (opacities < _STILL)
    shapes = axes(gaussians)
    noise = torch.randn(len(gaussians), 3, 1, generator=torch.Generator(device).manual_seed(seed), device=device)
    moves = (shapes * (shapes * noise).sum(dim=1, keepdim=True)).sum(dim=2)
    gaussians.means.add_(_NOISE * scale / distance * gate[:, None] * moves)


def relocated(gaussians: Gaussians[Tensor], scores: Tensor, count: int, seed: int) -> Resized:
    """Exactly `count` Gaussians: those that live, and copies of them, drawn by their `scores`."""
    weights = gaussians.logit_opacities.sigmoid() * living(gaussians)
    rows = weights.topk(min(count, int(weights.count_nonzero()))).indices
    draws = torch.rand(count - len(rows), generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    rows = torch.cat([rows, picked(scores if scores.any() else weights, draws)])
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
