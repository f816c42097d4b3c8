"""One template from all the copies of an object, and each copy's first offsets from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ns_instgs.finding import Repeat
from ns_splat.scene.blocks import joined
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import COLOUR, OFFSET_PLANES, POSITION
from ns_splat.scene.rendering import shown_weights
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training.targets import Targets
from shared_cuda import morton_order, nearest

_PHOTOS = 96  # The most that are rendered, which bounds the time.
_NEIGHBOURS = 6  # A copy's Gaussians from which its surface and colour at a place are interpolated.
_SMOOTHING = 24  # Neighbours that a shift is averaged over, so that it follows the shape and not the sampling.
_NEAR = 2.0  # How far a copy's surface may lie from the template's, in distances between neighbours.
_UNSEEN = 0.02  # The weight of a Gaussian that no photo shows, beside 1 for one that they show well.


def seen_in(gaussians: Gaussians[Tensor], targets: Targets) -> Float[Tensor, " n"]:
    """Each Gaussian's blend weight, summed over the photos."""
    return shown_weights(gaussians, evenly_spaced(targets.photos, _PHOTOS))


def merged(
    gaussians: Gaussians[Tensor], repeat: Repeat, seen: Float[Tensor, " all"], seed: int = 0
) -> tuple[Gaussians[Tensor], Float[Tensor, "m 7 n"]]:
    """A template of the copies' mean size, drawn from all of them, and their offsets.

    The Gaussians that are `seen` most are likeliest, so a side that one copy hides comes from the others.
    """
    copies = [
        gaussians[copy.rows].transformed(copy.world_from_template.inverse()).with_origin(np.zeros(3))
        for copy in repeat.copies
    ]
    usual = torch.cat([seen[copy.rows] for copy in repeat.copies]).mean().clamp_min(1e-12)
    weights = [(seen[copy.rows] / usual).clamp(max=1) + _UNSEEN for copy in repeat.copies]
    pool = joined([copy.numpy() for copy in copies]).to(seen.device)
    # Exponential clocks draw without replacement, however large the pool.
    clocks = torch.empty(len(pool)).exponential_(generator=torch.Generator().manual_seed(seed)).to(seen.device)
    template = pool[(clocks / torch.cat(weights)).topk(len(pool) // len(copies), largest=False).indices]
    template = template[morton_order(template.means)]
    return _with_offsets(template, copies, weights)


def _with_offsets(
    template: Gaussians[Tensor], copies: Sequence[Gaussians[Tensor]], weights: Sequence[Tensor]
) -> tuple[Gaussians[Tensor], Float[Tensor, "m 7 n"]]:
    """Each copy's true differences in place and colour. Where it has nothing near, they are guessed from the rest."""
    gaps, around = nearest(template.means, template.means, min(_SMOOTHING, len(template)))
    reach = _NEAR * gaps[:, : _NEIGHBOURS + 1].mean(dim=1).clamp_min(1e-6 * gaps.max() + 1e-18)
    looks = [_look_up(template.means, reach, copy, weight) for copy, weight in zip(copies, weights, strict=True)]
    shifts, colours, confidence = (torch.stack(parts) for parts in zip(*looks, strict=True))
    shares = (confidence + 1e-6) / (confidence + 1e-6).sum(dim=0)
    base = (shares * colours).sum(dim=0)
    offsets = base.new_zeros(len(copies), OFFSET_PLANES, len(template))
    for own, shift, colour, sure in zip(
        offsets, shifts - (shares * shifts).sum(dim=0), colours, confidence, strict=True
    ):
        own[POSITION] = _smoothed(shift, sure, around).T
        own[COLOUR] = (torch.lerp(_repainted(base, colour, sure), colour, sure) - base).T
    return replace(template, sh=torch.cat([base[..., None], template.sh[:, :, 1:]], dim=2)), offsets


def _look_up(
    places: Float[Tensor, "n 3"], reach: Float[Tensor, " n"], copy: Gaussians[Tensor], weights: Tensor
) -> tuple[Float[Tensor, "n 3"], Float[Tensor, "n 3"], Float[Tensor, "n 1"]]:
    """The way to the copy's surface from each place, its base colour there, and the confidence in both, from 0 to 1."""
    gaps, rows = nearest(copy.means, places, min(_NEIGHBOURS, len(copy)))
    closeness = (gaps / reach[:, None]).square()
    shares = torch.nn.functional.normalize(weights[rows] / (closeness + 0.02), p=1, dim=1, eps=1e-30)[..., None]
    confidence = (weights[rows] * (-closeness).exp()).sum(dim=1, keepdim=True).clamp(max=1)
    return (shares * copy.means[rows]).sum(dim=1) - places, (shares * copy.sh[rows, :, 0]).sum(dim=1), confidence


def _smoothed(values: Float[Tensor, "n 3"], confidence: Float[Tensor, "n 1"], around: Int[Tensor, "n k"]) -> Tensor:
    return (confidence * values)[around].sum(dim=1) / (confidence[around].sum(dim=1) + 1)


def _repainted(base: Float[Tensor, "n 3"], colours: Float[Tensor, "n 3"], confidence: Float[Tensor, "n 1"]) -> Tensor:
    """`base` under the affine change of colour that best explains the copy's confident colours."""
    terms = torch.nn.functional.pad(base, (0, 1), value=1.0)
    normal = terms.T @ (confidence * terms) + (0.01 * confidence.sum() + 1e-6) * torch.eye(4, device=base.device)
    return base + terms @ torch.linalg.solve(normal, terms.T @ (confidence * (colours - base)))
