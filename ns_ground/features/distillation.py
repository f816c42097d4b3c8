"""Distils the patches of a splat's views onto its Gaussians."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ns_ground.features.patches import usable
from ns_ground.features.renderer import Renderer
from ns_ground.options import FeatureOptions
from ns_splat.progress import track
from ns_splat.scene.photo import Photo
from ns_splat.vision.features import Dino


def principal_axes(patches: Sequence[Tensor], dino: Dino, options: FeatureOptions) -> tuple[Tensor, Tensor]:
    """The patches' mean, and their principal axes without those of position, which the patches of noise reveal."""
    noise = torch.rand(392, 392, 3, generator=torch.Generator().manual_seed(0))
    smooth = F.adaptive_avg_pool2d(dino.patches(noise).permute(2, 0, 1), 6).flatten(1)
    others = torch.linalg.svd(smooth - smooth.mean(dim=1, keepdim=True))[0][:, options.positional_channels :]
    rows = torch.cat([grid.flatten(0, 1) for grid in patches])
    axes = torch.linalg.eigh((rows @ others).T.cov())[1].flip(1)
    return rows.mean(dim=0), others @ axes[:, : options.matched_channels]


def fit_features(renderer: Renderer, photos: Sequence[Photo], targets: Sequence[Tensor]) -> Tensor:
    """Lifts the targets, and then what the renders still lack: Jacobi's iteration on the squared error."""
    masks = [usable(photo, *grid.shape[:2]).to(grid)[..., None] for photo, grid in zip(photos, targets, strict=True)]
    weights = sum(renderer.lift(photo.camera, mask) for photo, mask in zip(photos, masks, strict=True))
    features = targets[0].new_zeros(len(renderer.gaussians), targets[0].shape[2])
    for _ in track(range(renderer.options.iterations), "Distilling features"):
        change = torch.zeros_like(features)
        for photo, target, mask in zip(photos, targets, masks, strict=True):
            rendered, _ = renderer.patches(renderer.patch_view(photo.camera, target), features)
            change += renderer.lift(photo.camera, mask * (target - rendered))
        features += change / (weights + 1e-6)
    return features
