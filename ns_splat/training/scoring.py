"""How well Gaussians show photos."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.progress import track
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import render
from ns_splat.training.backdrop import Colour, backdrop_of
from ns_splat.training.exposure import mismatch
from ns_splat.training.targets import Target
from shared_cuda import compare, upload

FOREIGN_SPLIT = "The input may have been trained on the photos that are held out here, so the scores may flatter it."


@dataclass(frozen=True, eq=False)
class Score:
    """Of one photo, over its backdrop or else over black, on the pixels that its mask keeps."""

    image: Float[Tensor, "h w 3"]
    psnr: float
    ssim: float
    psnr_exposure_matched: float
    """After one gain per channel has made the render as bright as the photo."""


@torch.no_grad()
def score(gaussians: Gaussians[Tensor], photo: Photo, backdrop: Colour | None) -> Score:
    """`backdrop` is what `backdrop_of` finds in all the photos that are scored together. None stands for none."""
    device = gaussians.means.device
    target = Target.of(photo, device)
    behind = None if backdrop is None or photo.alpha is not None else upload(backdrop, device) / 255
    rendering = render(gaussians, photo.camera, behind)
    image = rendering.image.clamp_(0, 1)
    plain = compare(image, target.rgb, target.mask)
    through = 0 if behind is None else (1 - rendering.alpha[..., None]) * behind
    exposed = (image - through) * mismatch(rendering, target) + through
    matched = compare(exposed.clamp_(0, 1), target.rgb, target.mask)
    # Masked pixels count as perfect in a comparison, so they are taken out again.
    kept = 1.0 if photo.mask is None else max(float(photo.mask.mean()), 1e-9)
    ssim = max(-1.0, 1 - (1 - float(plain.ssim)) / kept)
    return Score(image, decibels(float(plain.mse) / kept), ssim, decibels(float(matched.mse) / kept))


def figures(gaussians: Gaussians[Tensor], photos: Sequence[Photo]) -> dict[str, list[float]]:
    """Each figure of a Score, per photo that shows anything."""
    photos = [photo for photo in photos if not photo.wholly_masked] or photos
    backdrop = backdrop_of(photos)
    names = ("psnr", "ssim", "psnr_exposure_matched")
    rows = [
        [getattr(found, name) for name in names]
        for found in (score(gaussians, photo, backdrop) for photo in track(photos, "Scoring photos"))
    ]
    return {name: list(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def means(per_photo: dict[str, list[float]]) -> dict[str, float]:
    return {name: sum(values) / len(values) for name, values in per_photo.items()}


def psnr(gaussians: Gaussians[Tensor], photos: Sequence[Photo]) -> float:
    return means(figures(gaussians, photos))["psnr"]


def decibels(mse: float) -> float:
    return -10 * math.log10(max(mse, 1e-10))
