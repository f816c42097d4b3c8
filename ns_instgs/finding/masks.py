"""Masks of objects in photos, from SAM alone or from the boxes that a prompt gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from ns_instgs.finding.images import blurred, picture_of
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import lift, parameters_of, view_of
from ns_splat.vision.grounding import Detector
from ns_splat.vision.loading import fast_precision
from ns_splat.vision.sam import Sam
from ns_splat.vision.segments import at_size, segments
from shared_cuda import rasterise


@dataclass(frozen=True, eq=False)
class Masked:
    photo: Photo
    masks: Bool[Tensor, "m h w"]
    """They may overlap, and need not agree with another photo's."""
    labels: list[int]
    """The prompt's phrase that each mask shows, or zeros."""


def without_masks(photo: Photo, device: torch.device) -> Masked:
    return Masked(photo, torch.zeros(0, *photo.rgb.shape[:2], dtype=torch.bool, device=device), [])


def automatic_masks(gaussians: Gaussians[Tensor], photos: Sequence[Photo], sam: Sam, prompts: int) -> Iterator[Masked]:
    """SAM is asked about what stands out in depth or in colour, and most where it has found little so far."""
    found = torch.zeros_like(gaussians.logit_opacities)
    for photo in photos:
        picture = picture_of(photo, sam.device)
        view = view_of(gaussians, photo.camera)
        drawn = rasterise(parameters_of(gaussians), view, features=1 / (1 + found[:, None]), with_depth=True)
        assert drawn.depth is not None
        interest = _salience(picture, drawn.depth) * drawn.image[..., 0]
        with fast_precision():
            masks = segments(sam, picture, prompts, interest, doubtful=True)
        small = masks[masks.float().mean(dim=(1, 2)) < 0.1].any(dim=0)
        inside, seen = lift(gaussians, photo.camera, torch.stack([small, torch.ones_like(small)], dim=2).float()).T
        found += inside / seen.clamp(min=0.1)
        yield Masked(photo, masks, [0] * len(masks))


def _salience(picture: Float[Tensor, "h w 3"], depth: Float[Tensor, "h w"]) -> Float[Tensor, "h w"]:
    """Relief plus contrast. Disparity is linear over a plane, so floors and walls have no relief."""
    side = depth.numel() ** 0.5
    colours = picture.permute(2, 0, 1)
    disparity = torch.where(depth > 0, 1 / depth, 0)
    relief = (1 - blurred(disparity[None], side / 10)[0] / disparity - 0.02).nan_to_num().clamp(0, 0.1)
    contrast = blurred((colours - blurred(colours, side / 40)).abs(), side / 40).mean(dim=0).square()
    return relief / (relief.mean() + 1e-3) + contrast / (contrast.mean() + 1e-9) + 0.3


def prompted_masks(photos: Sequence[Photo], phrases: list[str], detector: Detector, sam: Sam) -> Iterator[Masked]:
    """SAM's surest mask in each of the detector's boxes."""
    for photo in photos:
        picture = picture_of(photo, sam.device)
        boxes, labels = detector.boxes(picture, phrases)
        masks = picture.new_zeros(0, *picture.shape[:2], dtype=torch.bool)
        if len(boxes):
            answers = map(sam.look(picture), boxes.split(16))
            surest = [logits[range(len(scores)), scores.argmax(dim=1)] for logits, scores in answers]
            masks = at_size(torch.cat(surest), picture)
        yield Masked(photo, masks, labels.tolist())
