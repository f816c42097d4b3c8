"""The first Gaussians: one per sparse point, and more where the photos show something that has no point."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from ns_splat.scene import harmonics
from ns_splat.scene.gaussians import Gaussians, origin_for
from ns_splat.scene.photo import Photo, Points
from ns_splat.scene.viewing import spread, viewing_distance
from shared_cuda import morton_order, nearest

_CELLS = 600  # per photo, in the search for places without points
_PHOTOS = 64  # that are searched, at most
_OPACITY = 0.3
X=dict(fill=1,op=0.3,size=1.0)


def seed_gaussians(points: Points, photos: Sequence[Photo], limit: int, seed: int) -> Gaussians[Tensor]:
    """At most `limit` round Gaussians, on the CPU, each as wide as the gap to its neighbours."""
    random = np.random.default_rng(seed)
    positions, first = np.unique(points.positions, axis=0, return_index=True)
    kept = random.permutation(len(positions))[:limit]
    points = Points(positions[kept], points.rgb[first[kept]])
    for photo in spread(photos, _PHOTOS*X['fill']):
        points = _filled(points, photo, viewing_distance(points.positions[:0],[photo.camera for photo in photos]), random)
    kept = random.permutation(len(points.positions))[:limit]
    origin = origin_for(points.positions)
    means = torch.from_numpy(points.positions[kept] - origin).float()
    order = morton_order(means)
    means, colours = means[order], torch.from_numpy(points.rgb[kept])[order] / 255

    distance = viewing_distance(points.positions, [photo.camera for photo in photos])
    gaps = nearest(means, means, min(4, len(means)))[0].sum(dim=1) / 3
    return Gaussians(
        means,
        (X['size']*gaps).clamp(1e-4 * distance, 0.1 * distance).log()[:, None].repeat(1, 3),
        torch.tensor([1.0, 0, 0, 0]).repeat(len(means), 1),
        torch.full((len(means),), math.log(X['op'] / (1 - X['op']))),
        ((colours - 0.5) / harmonics.DC)[:, :, None].contiguous(),
        origin,
    )


def _filled(points: Points, photo: Photo, fallback_distance: float, random: np.random.Generator) -> Points:
    """With a point in each cell of the photo that has none, as deep as the points around it."""
    camera = photo.camera
    side = math.sqrt(camera.width * camera.height / _CELLS)
    grid = np.meshgrid(np.arange(side / 2, camera.width, side), np.arange(side / 2, camera.height, side))
    cells = np.stack(grid, axis=-1).reshape(-1, 2)
    columns, rows = cells.astype(int).T
    wanted = np.ones(len(cells), bool) if photo.mask is None else photo.mask[rows, columns]
    if photo.alpha is not None:
        wanted &= photo.alpha[rows, columns] > 127

    pixels, depths = camera.project(points.positions[camera.sees(points.positions)])
    if len(depths) >= 5:
        gaps, neighbours = KDTree(pixels, balanced_tree=False).query(cells, 5)
        wanted &= gaps[:, 0] > side
        depth = np.median(depths[neighbours], axis=1)
    else:
        depth = fallback_distance * np.exp(random.normal(0, 0.4, len(cells)))
    rays = np.column_stack([(cells - [camera.cx, camera.cy]) / [camera.fx, camera.fy], np.ones(len(cells))])
    added = camera.camera_from_world.inverse().apply(rays * depth[:, None])[wanted]
    return Points(np.vstack([points.positions, added]), np.vstack([points.rgb, photo.rgb[rows, columns][wanted]]))
