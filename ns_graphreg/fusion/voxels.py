"""Thinning a union to its budget: Gaussians that share a voxel become one, and the least seen go."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ns_graphreg.thresholds import FusionOptions
from ns_splat.progress import working
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.pooling import pooled
from ns_splat.scene.rendering import shown_weights
from ns_splat.scene.viewing import evenly_spaced
from shared_cuda import morton_order


@torch.no_grad()
@working("Thinning")
def thinned(
    gaussians: Gaussians[Tensor], count: int, cameras: Sequence[Camera], voxels: bool, options: FusionOptions
) -> Gaussians[Tensor]:
    """At most `count` Gaussians, in Morton order."""
    weights = shown_weights(gaussians, evenly_spaced(cameras, 400)) + 1e-6
    if voxels and count < len(gaussians):
        gaussians, weights = voxel_merged(gaussians, weights, options)
    kept = weights.topk(min(count, len(gaussians))).indices
    return gaussians[kept[morton_order(gaussians.means[kept])]]


def voxel_merged(
    gaussians: Gaussians[Tensor], weights: Tensor, options: FusionOptions
) -> tuple[Gaussians[Tensor], Tensor]:
    """One Gaussian, with their moments and their summed weight, for those of a voxel that are alike.

    A splat has no one size of detail, so each octave of sizes has its own grid.
    """
    octaves = (gaussians.log_scales.median(dim=1).values.exp().log2()).round()[:, None]
    cells = (gaussians.means / (options.voxel_side * 2**octaves)).floor()
    shades = (gaussians.sh[:, :, 0].mean(1, keepdim=True) / options.colour_step).round()
    keys = torch.cat([octaves, cells, shades], dim=1)
    # A hash of the row, as `unique` over rows is far slower.
    primes = torch.tensor([1, 0x1E3779B97F4A7C15, 0x42B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x27D4EB2F165667C5])
    _, voxel, sizes = (keys.long() * primes.to(keys.device)).sum(dim=1).unique(return_inverse=True, return_counts=True)
    totals = weights.new_zeros(len(sizes)).index_add_(0, voxel, weights)
    merged = pooled(gaussians.numpy(), voxel.numpy(force=True), weights.numpy(force=True)).to(weights.device)
    several = sizes > 1
    log_clear = torch.zeros_like(totals).index_add_(0, voxel, F.logsigmoid(-gaussians.logit_opacities))
    opacities = torch.where(several, (-log_clear.expm1()).logit(1e-4), merged.logit_opacities)
    return replace(merged, logit_opacities=opacities), totals
