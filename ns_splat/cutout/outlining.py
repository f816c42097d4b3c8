"""SAM's masks of the subject in a few crops, prompted from 3D and brought to agree there."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from ns_splat.cutout.options import OutlineOptions
from ns_splat.cutout.search import Guess
from ns_splat.cutout.voting import fit_labels, hull_share, visible, vote
from ns_splat.progress import track
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.vision.sam import Prompted, Sam
from ns_splat.vision.segments import at_size


def outline(
    draft: Gaussians[Tensor], guess: Guess, crops: Sequence[Photo], sam: Sam, options: OutlineOptions
) -> tuple[Float[Tensor, " n"], float]:
    """Labels for the draft's Gaussians that draw SAM's masks, and the median IoU of a mask with what they draw."""
    cameras = [crop.camera for crop in crops]
    pictures = [torch.from_numpy(crop.rgb / np.float32(255)) for crop in crops]
    encoded = [sam.look(picture) for picture in track(pictures, "Outlining the subject")]
    within_reach = guess.near(draft, options.reach)
    labels = (guess.chosen(draft) & within_reach).float()
    for majority in track(options.majorities, "Voting on the outlines"):
        expected = [visible(draft, labels, camera) > majority for camera in cameras]
        masks = [_best_mask(*view, options) for view in zip(encoded, pictures, expected, strict=True)]
        labels = vote(draft, cameras, masks) * within_reach
    in_hull = hull_share(draft, cameras, masks) >= options.min_hull
    labels = fit_labels(draft, cameras, masks, within_reach & in_hull)
    drawn = [visible(draft, labels, camera) > 0.5 for camera in cameras]
    return labels, float(np.median([float(_iou(*pair)) for pair in zip(masks, drawn, strict=True)]))


def _best_mask(
    prompted: Prompted, picture: Float[Tensor, "h w 3"], expected: Bool[Tensor, "h w"], options: OutlineOptions
) -> Bool[Tensor, "h w"]:
    """The union of SAM's masks that is most like the expected one. A box finds the whole, and points what it lacks."""
    mask = torch.zeros_like(expected)
    if not expected.any():
        return mask
    size = torch.tensor(expected.shape[::-1], device=expected.device)
    places = (expected.nonzero().flip(1) + 0.5) / size
    box = torch.cat([places.amin(dim=0), places.amax(dim=0)])
    mask = _extended(mask, at_size(prompted(box[None])[0][0], picture), expected)
    for _ in range(options.points):
        lacking = F.avg_pool2d((expected & ~mask)[None].float(), options.smallest_part, 1, options.smallest_part // 2)
        if lacking.max() < 0.8:
            break
        point = (torch.stack(torch.unravel_index(lacking.argmax(), expected.shape)).flip(0) + 0.5) / size
        larger = _extended(mask, at_size(prompted(point[None])[0][0], picture), expected)
        if larger is mask:
            break
        mask = larger
    return mask


def _extended(
    mask: Bool[Tensor, "h w"], candidates: Bool[Tensor, "m h w"], expected: Bool[Tensor, "h w"]
) -> Bool[Tensor, "h w"]:
    """The mask with the candidate that brings it nearest to the expected one, if any brings it nearer."""
    return max([mask, *(candidates | mask)], key=lambda each: float(_iou(each, expected)))


def _iou(first: Bool[Tensor, "h w"], second: Bool[Tensor, "h w"]) -> Tensor:
    return (first & second).sum() / (first | second).sum().clamp(min=1)
