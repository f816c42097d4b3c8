"""A generated scene for the GPU benchmark: balls on a floor under a dome, seen from a ring of cameras.

As in a trained splat, the Gaussians lie flat on surfaces, crowd around the middle, vary widely in size, and are
mostly either faint or nearly opaque.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from shared_cuda import morton_order, nearest

_BALLS = 200


def generated_gaussians(count: int, device: torch.device) -> Gaussians[Tensor]:
    """In Morton order, as training keeps them, and in main memory. `device` finds their spacing."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator)

    level = torch.tensor([1.0, 1, 0])
    up = torch.tensor([0.0, 0, 1])
    radii = 0.25 * (0.6 * normal(_BALLS, 1)).exp()
    centres = normalize(normal(_BALLS, 3) * level) * 3 * normal(_BALLS, 1).abs() + radii * up
    ball = torch.randint(_BALLS, (count,), generator=generator)
    normals = normalize(normal(count, 3))
    means = centres[ball] + radii[ball] * normals
    floor = slice(0, count // 4)
    dome = slice(count // 4, count // 3)
    means[floor] = (normals * level * 3 * normal(count, 1).exp())[floor]
    normals[floor] = up
    normals[dome, 2] = normals[dome, 2].abs()
    means[dome] = 30 * normals[dome]

    order = morton_order(means)
    means = means[order]
    normals = normals[order]
    spacing = nearest(means.to(device), means.to(device), 4)[0][:, 1:].mean(dim=1, keepdim=True).cpu()
    log_scales = spacing.clamp_min(1e-5).log() + 0.5 * normal(count, 3) + torch.tensor([0, 0, math.log(0.2)])
    # The shortest turn from z to the normal.
    wxyz = torch.stack([1.001 + normals[:, 2], -normals[:, 1], normals[:, 0], torch.zeros(count)], dim=1)
    sh = 0.05 * normal(count, 3, 16)
    sh[:, :, 0] += (3 * means).sin() + 0.3 * normal(count, 3)
    return Gaussians(means, log_scales, wxyz, 2.5 * normal(count), sh)


def ring_of_cameras(count: int, width: int, height: int) -> list[Camera]:
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    eyes = np.column_stack([5 * np.cos(angles), 5 * np.sin(angles), np.full(count, 2.5)])
    return [Camera.looking_at(eye, [0, 0, 0.5], [0, 0, 1], 0.8 * width, width, height) for eye in eyes]
