"""Gaussians that a training step draws beside those that it trains."""

from __future__ import annotations

import torch
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import OFFSET_PLANES
from shared_cuda import Instances, Planes, bounding_radius


def planes_of(gaussians: Gaussians[Tensor]) -> tuple[Planes, Planes]:
    """Their shapes and harmonics, as the rasteriser takes a template's."""
    shapes = torch.cat([gaussians.means.T, gaussians.log_scales.T, gaussians.wxyz.T, gaussians.logit_opacities[None]])
    return Planes(shapes), Planes(gaussians.sh.permute(1, 2, 0).contiguous())


def as_instance(gaussians: Gaussians[Tensor]) -> Instances:
    """The Gaussians as one instance that stays in place. It is drawn, and gets no backward pass."""
    like = gaussians.means
    shapes, harmonics = planes_of(gaussians)
    offsets = Planes(like.new_zeros(1, OFFSET_PLANES, len(like), dtype=torch.int8), like.new_zeros(1, OFFSET_PLANES))
    return Instances(shapes, harmonics, offsets, torch.eye(3, 4).to(like)[None], bounding_radius(shapes, offsets))
