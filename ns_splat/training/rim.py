"""Continues surfaces a little past the edges of the photos, where a splat would otherwise end in black.

No photo constrains a rim, so it is a guess: the colour at the photo's edge, just behind the surface there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ns_splat.scene import harmonics
from ns_splat.scene.blocks import together
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render, view_of
from ns_splat.scene.viewing import evenly_spaced

_CELLS = 10  # along each side of a photo
_MARGIN = 3  # cells around it
_PIXELS = 6  # along each side of a cell
_CAMERAS = 128
_COVERED, _BEHIND, _DEVIATION = 0.9, 1.15, 0.7


@torch.no_grad()
def rim_of(gaussians: Gaussians[Tensor], cameras: Sequence[Camera], limit: int) -> Gaussians[Tensor]:
    """At most `limit` new Gaussians, one for each empty cell in a margin around the cameras' pictures."""
    rim = gaussians[:0]
    for camera in evenly_spaced(cameras, _CAMERAS):
        if len(rim) < limit:
            rim = together(rim, _around(gaussians, rim, camera))
    return rim[:limit]


def _around(gaussians: Gaussians[Tensor], rim: Gaussians[Tensor], camera: Camera) -> Gaussians[Tensor]:
    side, grid = _CELLS + 2 * _MARGIN, camera.resized(_CELLS, _CELLS)
    grid = replace(grid, cx=grid.cx + _MARGIN, cy=grid.cy + _MARGIN, width=side, height=side)
    fine = grid.resized(side * _PIXELS, side * _PIXELS)
    found = render(gaussians, fine, with_depth=True)
    assert found.depth is not None
    covered = torch.maximum(found.alpha, render(rim, fine).alpha)
    cells = F.avg_pool2d(torch.stack([*found.image.unbind(2), found.alpha, found.depth, covered]), _PIXELS)
    edge = F.pad(cells[None, :, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN], (_MARGIN,) * 4, mode="replicate")[0]
    wanted = (cells[5] < _COVERED) & (edge[3] > _COVERED)  # Only where the photo's own edge is solid.
    depths = _BEHIND * F.max_pool2d(torch.maximum(edge[4], cells[4])[None], 3, stride=1, padding=1)[0][wanted]
    colours = F.avg_pool2d(edge[:3], 3, stride=1, padding=1, count_include_pad=False)[:, wanted].T

    rows, columns = wanted.nonzero().T + 0.5
    rays = torch.stack([(columns - grid.cx) / grid.fx, (rows - grid.cy) / grid.fy, torch.ones_like(rows)], dim=1)
    pose = view_of(gaussians, camera).camera_from_world
    return replace(
        gaussians,
        means=(rays * depths[:, None] - pose[:, 3]) @ pose[:, :3],
        log_scales=(_DEVIATION * depths / math.sqrt(grid.fx * grid.fy)).log()[:, None].repeat(1, 3),
        wxyz=depths.new_tensor([1, 0, 0, 0]).repeat(len(depths), 1),
        logit_opacities=torch.full_like(depths, 3.0),
        sh=F.pad(harmonics.dc(colours[..., None]), (0, gaussians.sh.shape[2] - 1)),
    )
