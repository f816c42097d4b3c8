"""How much PSNR each instance loses against the Gaussians that it replaces, on the training photos."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.progress import track
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import render
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training.exposure import mismatch
from ns_splat.training.scoring import decibels
from ns_splat.training.targets import Target
from shared_cuda import Rendering
from shared_cuda.blending import lift_footprints

_PHOTOS = 96  # The most that are rendered, which bounds the time.
_FLAWLESS = 40.0  # dB. An input that is better counts as this good.
_FLAWLESS_RENDERS = 35.0  # The same against the input's own renders, where it has no error at all.


@dataclass(frozen=True)
class PsnrLosses:
    instances: list[list[float]]
    """For each instance of each template, the decibels lost on its pixels. Infinite if no photo shows it."""
    scene: float
    """The mean of the decibels lost on whole photos."""


@torch.no_grad()
def psnr_losses(
    before: Gaussians[Tensor],
    after: InstancedScene[Tensor],
    rows: Sequence[Sequence[Tensor]],
    photos: Sequence[Photo],
    rendered: bool = False,
) -> PsnrLosses:
    """`rows` are the Gaussians of `before` that each instance stands for.

    An instance's pixels are those that it covers and those that they did, so parts too many and too few both count.
    """
    flawless = _FLAWLESS_RENDERS if rendered else _FLAWLESS
    by_row = torch.zeros_like(before.means)
    by_instance = [by_row.new_zeros(len(template.placements), 3) for template in after.templates]
    losses = []
    usable = [photo for photo in photos if not photo.wholly_masked]
    for photo in track(evenly_spaced(usable, _PHOTOS), "Checking instances"):
        target = Target.of(photo, by_row.device)
        old, new = (render(scene, photo.camera) for scene in (before, after))
        errors = torch.stack([_errors(old, target), _errors(new, target), torch.ones_like(old.alpha)], dim=2)
        errors *= 1 if target.mask is None else target.mask[..., None]
        losses.append(_loss(errors.sum(dim=(0, 1)), flawless))
        by_row += lift_footprints(old.footprints, errors)
        sizes = [len(shown) * len(template) for shown, template in zip(new.shown, after.templates, strict=True)]
        parts = lift_footprints(new.footprints, errors)[len(after.background) :].split(sizes)
        for sums, shown, template, part in zip(by_instance, new.shown, after.templates, parts, strict=True):
            sums[shown] += part.view(len(shown), len(template), 3).sum(dim=1)
    instances = [
        [_loss(own + by_row[copy].sum(dim=0), flawless) for own, copy in zip(sums, copies, strict=True)]
        for sums, copies in zip(by_instance, rows, strict=True)
    ]
    return PsnrLosses(instances, float(np.mean(losses)))


def _errors(rendering: Rendering, target: Target) -> Float[Tensor, "h w"]:
    """Each pixel's squared error, at the photo's exposure."""
    image = (rendering.image * mismatch(rendering, target, stride=3)).clamp_(0, 1)
    return (image - target.rgb / 255).square_() @ image.new_full((3,), 1 / 3)


def _loss(sums: Float[Tensor, "3"], flawless: float) -> float:
    old, new, pixels = sums.tolist()
    if not (pixels > 0 and np.isfinite(new)):
        return np.inf
    return min(decibels(old / pixels), flawless) - min(decibels(new / pixels), flawless)
