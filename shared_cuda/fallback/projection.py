"""gsplat's projection and harmonics, as footprints and colours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import gsplat
import torch
from torch import Tensor

from shared_cuda.arguments import Launch, Sink, View
from shared_cuda.fallback.adam import adam
from shared_cuda.projection import REACH

_MIN_ALPHA, _MAX_OPACITY = 1 / 255, 0.999  # as in csrc/math/footprint.h, and in gsplat


def project(
    _: Launch, tensors: Sequence[Tensor], pose: Tensor, view: View, footprints: Tensor, colours: Tensor | None
) -> None:
    if len(footprints) == 0:
        return
    footprints.copy_(_footprints(tensors, pose, view))
    drawn = footprints[:, REACH] > 0
    if colours is not None:
        colours.copy_(torch.where(drawn[:, None], _colours(tensors, pose, drawn), 0))


def project_backward(
    launch: Launch,
    tensors: Sequence[Tensor],
    pose: Tensor,
    view: View,
    footprints: Tensor,
    _colours_drawn: Tensor | None,
    d_footprints: Tensor,
    d_colours: Tensor | None,
    sinks: Sequence[Sink],
    step: tuple[float, ...],
    d_pose: Tensor | None,
) -> None:
    # Only the drawn rows meet autograd, so a broken Gaussian spoils nothing.
    rows = footprints[:, REACH].nonzero()[:, 0]
    leaves = [tensor[rows].requires_grad_() for tensor in tensors]
    pose = pose.detach().requires_grad_(d_pose is not None)
    if len(rows):
        with torch.enable_grad():
            outputs = [_footprints(leaves, pose, view)]
            slopes = [d_footprints[rows]]
            if d_colours is not None:
                outputs = [*outputs, _colours(leaves, pose)]
                slopes = [*slopes, d_colours[rows]]
        torch.autograd.backward(outputs, slopes)
    if d_pose is not None:
        d_pose.copy_(_gradient_of(pose))

    for tensor, leaf, sink in zip(tensors, leaves, sinks, strict=True):
        gradient = _gradient_of(leaf)
        period = tensor.shape[-1] if tensor.ndim > 1 else 1
        if sink.gradient is not None:
            sink.gradient.zero_().index_copy_(0, rows, gradient)
        if sink.mean is not None:
            gradient = torch.zeros_like(tensor).index_copy_(0, rows, gradient)
            adam(launch, tensor, period, replace(sink, gradient=gradient), step)


def _gradient_of(leaf: Tensor) -> Tensor:
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad


def _footprints(tensors: Sequence[Tensor], pose: Tensor, view: View) -> Tensor:
    means, log_scales, wxyz, logit_opacities, _ = tensors
    square_pose = torch.cat([pose, torch.eye(4, dtype=pose.dtype, device=pose.device)[3:]])
    intrinsics = pose.new_tensor([[view.fx, 0, view.cx], [0, view.fy, view.cy], [0, 0, 1]])
    radii, centres, depths, conics, compensations = gsplat.fully_fused_projection(
        *(means, None, wxyz, log_scales.exp(), square_pose[None], intrinsics[None], view.width, view.height),
        near_plane=view.near,
        far_plane=math.inf,
        calc_compensations=view.antialiased,
    )
    opacities = logit_opacities.sigmoid() * (compensations[0] if view.antialiased else 1)
    # The cap lets gradients through. Written so that the value is exact: gsplat drops the gradient above the cap.
    opacities = opacities.detach().clamp_max(_MAX_OPACITY) + (opacities - opacities.detach())
    reach = (2 * (opacities.detach() / _MIN_ALPHA).log()).sqrt()
    a, b, c = conics[0].unbind(1)
    inverse_height = (c - b * b / a).sqrt()
    rows = torch.stack([*centres[0].unbind(1), a.sqrt(), -b / a, inverse_height, opacities, depths[0], reach], dim=1)
    # gsplat leaves the rows that it culls unwritten.
    drawn = (radii[0] > 0) & (depths[0] > view.near) & (reach > 0) & (inverse_height > 0) & rows.isfinite().all(dim=1)
    return torch.where(drawn[:, None], rows, 0)


def _colours(tensors: Sequence[Tensor], pose: Tensor, wanted: Tensor | None = None) -> Tensor:
    means = tensors[0]
    sh = tensors[4]
    # Sums, as a matrix product may run at reduced precision.
    positions = (means[:, None] * pose[:, :3]).sum(dim=2) + pose[:, 3]
    rays = (positions[:, :, None] * pose[:, :3]).sum(dim=1)
    return (gsplat.spherical_harmonics(math.isqrt(sh.shape[2]) - 1, rays, sh.mT, wanted) + 0.5).clamp_min(0)
