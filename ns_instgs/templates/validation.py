"""How much PSNR each instance loses against the Gaussians that it replaces.

The plain splat has fitted the noise of the training photos, which a shared template cannot, so those photos flatter
it. Instances are therefore judged in new views, into which the training photos are warped.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.new_views import new_views
from ns_splat.progress import working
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

Rows = Sequence[Sequence[Tensor]]
"""The input's Gaussians that each instance of each template stands for."""

_PHOTOS = 32  # The most that are rendered beside the new views. Without those, three times as many are.
_VIEWS = 48  # New views of the whole scene. At least as many again look at the copies,
_VIEWS_PER_COPY = 4  # and each of those gets at least this many.
_FLAWLESS = 40.0  # dB. An input that is better counts as this good.
_FLAWLESS_RENDERS = 35.0  # The same against the input's own renders, where it has no error at all.
_ON_PHOTOS = 0.5  # Where there is no new view, this share of the loss on the training photos stands in.


@dataclass(frozen=True)
class PsnrLosses:
    """In decibels. A loss is infinite where no picture shows what it is about."""

    instances: list[list[float]]
    """For each instance of each template, on its pixels."""
    background: float
    """On the pixels of no instance."""
    scene: float
    """On all pixels."""


class Judge:
    """Compares instanced scenes with the plain splat `before`. It never sees a held-out photo.

    With `rendered`, the photos are renders of `before`, which is then the truth from every side.
    """

    def __init__(
        self,
        before: Gaussians[Tensor],
        after: InstancedScene[Tensor],
        rows: Rows,
        photos: Sequence[Photo],
        rendered: bool = False,
    ) -> None:
        """`after` and `before` lend their depths to the new views."""
        self._before = before
        self._photos = [photo for photo in photos if not photo.wholly_masked]
        self._flawless = _FLAWLESS_RENDERS if rendered else _FLAWLESS
        self._views = [] if rendered else _new_views(before, after, rows, self._photos)

    def on_photos(self, after: InstancedScene[Tensor], rows: Rows) -> PsnrLosses:
        """The losses on the training photos."""
        device = self._before.means.device
        photos = evenly_spaced(self._photos, _PHOTOS if self._views else 3 * _PHOTOS)
        return psnr_losses(self._before, after, rows, (Target.of(photo, device) for photo in photos), self._flawless)

    @working("Checking instances")
    def predicted(self, after: InstancedScene[Tensor], rows: Rows) -> PsnrLosses:
        """The losses to expect in views that no photo has."""
        found = psnr_losses(self._before, after, rows, self._views, self._flawless)
        known = self.on_photos(after, rows)
        instances = [list(map(_expected, *pair)) for pair in zip(found.instances, known.instances, strict=True)]
        background = _expected(found.background, known.background)
        return PsnrLosses(instances, background, _expected(found.scene, known.scene))


def _expected(in_new_views: float, on_photos: float) -> float:
    """Warped photos are soft, which favours a soft input. The photos favour it too, so the smaller loss counts."""
    return min(in_new_views, on_photos) if np.isfinite(in_new_views) else _ON_PHOTOS * on_photos


def _new_views(
    before: Gaussians[Tensor], after: InstancedScene[Tensor], rows: Rows, photos: Sequence[Photo]
) -> list[Target]:
    copies = [copy.numpy(force=True) for own in rows for copy in own]
    each = max(_VIEWS_PER_COPY, -(-_VIEWS // len(copies)))
    random = np.random.default_rng(0)
    chosen = np.concatenate([random.choice(copy, each) for copy in copies])
    subjects = before.means.numpy(force=True)[chosen] + before.origin
    scenes = before, after
    views = [*new_views(scenes, photos, _VIEWS), *new_views(scenes, photos, len(subjects), subjects)]
    return [Target(view.camera, (255 * view.rgb).clamp(0, 255).round().byte(), None, view.mask) for view in views]


@torch.no_grad()
def psnr_losses(
    before: Gaussians[Tensor],
    after: InstancedScene[Tensor],
    rows: Rows,
    targets: Iterable[Target],
    flawless: float = _FLAWLESS,
) -> PsnrLosses:
    """The losses in these pictures. `after` must be in full detail.

    An instance's pixels are those that it covers and those that they did, so parts too many and too few both count.
    """
    by_row = torch.zeros_like(before.means)
    by_instance = [by_row.new_zeros(len(template.placements), 3) for template in after.templates]
    background = by_row.new_zeros(3)
    whole = by_row.new_zeros(3)
    for target in targets:
        old, new = (render(scene, target.camera) for scene in (before, after))
        errors = torch.stack([_errors(old, target), _errors(new, target), torch.ones_like(old.alpha)], dim=2)
        errors *= 1 if target.mask is None else target.mask[..., None]
        whole += errors.sum(dim=(0, 1))
        by_row += lift_footprints(old.footprints, errors)
        sizes = [len(shown) * len(template) for shown, template in zip(new.shown, after.templates, strict=True)]
        plain, *parts = lift_footprints(new.footprints, errors).split([len(after.background), *sizes])
        background += plain.sum(dim=0)
        for sums, shown, template, part in zip(by_instance, new.shown, after.templates, parts, strict=True):
            sums[shown] += part.view(len(shown), len(template), 3).sum(dim=1)
    instances = [
        [_loss(own + by_row[copy].sum(dim=0), flawless) for own, copy in zip(sums, copies, strict=True)]
        for sums, copies in zip(by_instance, rows, strict=True)
    ]
    return PsnrLosses(instances, _loss(background, flawless), _loss(whole, flawless))


def _errors(rendering: Rendering, target: Target) -> Float[Tensor, "h w"]:
    """Each pixel's squared error, at the photo's exposure."""
    image = (rendering.image * mismatch(rendering, target, stride=3)).clamp_(0, 1)
    return (image - target.rgb / 255).square_() @ image.new_full((3,), 1 / 3)


def _loss(sums: Float[Tensor, "3"], flawless: float) -> float:
    old, new, pixels = sums.tolist()
    if not (pixels > 0 and np.isfinite(new)):
        return np.inf
    return min(decibels(old / pixels), flawless) - min(decibels(new / pixels), flawless)
