"""From masks in some photos to Gaussians, and back."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import image_coordinates, lift, render_values, view_of

_UNSEEN = 0.05  # pixels. A Gaussian that shows in fewer cannot get a majority.
_HULL_GRID = 64  # A mask is widened to whole cells of a grid with this many a side.
_CORRECTIONS = 4
_RELAXATION = 1.5
_MAX_LABEL = 2.0


def vote(gaussians: Gaussians[Tensor], cameras: Sequence[Camera], masks: Sequence[Tensor]) -> Float[Tensor, " n"]:
    """The share of each Gaussian's blend weight, over all the views, that lies inside the masks."""
    sums = gaussians.means.new_zeros(len(gaussians), 2)
    for camera, mask in zip(cameras, masks, strict=True):
        sums += lift(gaussians, camera, torch.stack([mask, torch.ones_like(mask)], dim=2).to(sums))
    return sums[:, 0] / (sums[:, 1] + _UNSEEN)


def hull_share(
    gaussians: Gaussians[Tensor], cameras: Sequence[Camera], masks: Sequence[Bool[Tensor, "h w"]]
) -> Float[Tensor, " n"]:
    """The share of the masks that hold each Gaussian's centre. A mask that reaches an edge goes on beyond it."""
    inside = torch.zeros_like(gaussians.logit_opacities)
    for camera, mask in zip(cameras, masks, strict=True):
        coarse = F.adaptive_max_pool2d(mask[None, None].float(), _HULL_GRID)
        coordinates = image_coordinates(view_of(gaussians, camera), gaussians.means.T)[0].T
        inside += (
            F.grid_sample(coarse, coordinates[None, None], "bilinear", "border", align_corners=False).flatten() > 0
        )
    return inside / len(masks)


def fit_labels(
    gaussians: Gaussians[Tensor],
    cameras: Sequence[Camera],
    masks: Sequence[Bool[Tensor, "h w"]],
    allowed: Bool[Tensor, " n"],
) -> Float[Tensor, " n"]:
    """A label for each Gaussian, such that `visible` draws the masks. Those that are not `allowed` get 0.

    The votes are corrected by what the pictures still lack, as in tomography (SIRT). A label may exceed 1, which makes
    up for background that shows through the subject.
    """
    labels = vote(gaussians, cameras, masks) * allowed
    for _ in range(_CORRECTIONS):
        errors = [
            mask.float() - visible(gaussians, labels, camera) for camera, mask in zip(cameras, masks, strict=True)
        ]
        labels = (labels + _RELAXATION * vote(gaussians, cameras, errors)).clamp(0, _MAX_LABEL) * allowed
    return labels


def visible(gaussians: Gaussians[Tensor], labels: Float[Tensor, " n"], camera: Camera) -> Float[Tensor, "h w"]:
    """The labels, blended as colours are: 1 where the subject shows, and 0 where it is absent or hidden."""
    return render_values(gaussians, camera, labels).clamp(max=1)
