"""The first Gaussians: one per sparse point."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.progress import working
from ns_splat.scene import harmonics
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians, origin_for
from ns_splat.scene.photo import Photo, Points
from ns_splat.scene.viewing import evenly_spaced, viewing_distance
from shared_cuda import morton_order, nearest

_OPACITY = 0.3
_ENOUGH_POINTS = 100
_GUESSES, _GUESSING_PHOTOS = 5000, 32


@working("Placing the first Gaussians")
def seed_gaussians(points: Points, photos: Sequence[Photo], limit: int, seed: int) -> Gaussians[Tensor]:
    """At most `limit` round Gaussians, on the CPU, each as wide as the gap to its neighbours."""
    random, cameras = np.random.default_rng(seed), [photo.camera for photo in photos]
    positions, first = np.unique(points.positions, axis=0, return_index=True)
    points = Points(positions, points.rgb[first])
    in_view = np.any([camera.sees(sample(positions, 5000)) for camera in evenly_spaced(cameras, 200)], axis=0)
    if in_view.sum() < _ENOUGH_POINTS:
        points = _guessed(photos, viewing_distance(positions, cameras), random)
    kept = random.permutation(len(points.positions))[:limit]
    origin = origin_for(points.positions)
    means = torch.from_numpy(points.positions[kept] - origin).float()
    order = morton_order(means)
    means, colours = means[order], torch.from_numpy(points.rgb[kept])[order] / 255

    distance = viewing_distance(points.positions, cameras)
    gaps = nearest(means, means, min(4, len(means)))[0].sum(dim=1) / 3
    return Gaussians(
        means,
        gaps.clamp(1e-4 * distance, 0.1 * distance).log()[:, None].repeat(1, 3),
        torch.tensor([1.0, 0, 0, 0]).repeat(len(means), 1),
        torch.full((len(means),), math.log(_OPACITY / (1 - _OPACITY))),
        harmonics.dc(colours)[:, :, None].contiguous(),
        origin,
    )


def _guessed(photos: Sequence[Photo], distance: float, random: np.random.Generator) -> Points:
    """Pixels that show something, at random depths around `distance`."""
    positions, colours, photos = [], [], evenly_spaced(photos, _GUESSING_PHOTOS)
    for photo in photos:
        camera = photo.camera
        shown = np.ones(photo.rgb.shape[:2], bool) if photo.mask is None else photo.mask
        rows, columns = np.nonzero(shown if photo.alpha is None else shown & (photo.alpha > 127))
        picked = random.choice(len(rows), min(len(rows), _GUESSES // len(photos)), replace=False)
        rows, columns = rows[picked], columns[picked]
        rays = camera.rays(np.column_stack([columns, rows]) + 0.5)
        depths = distance * np.exp(random.normal(0, 0.3, len(rows)))
        positions.append(camera.camera_from_world.inverse().apply(rays * depths[:, None]))
        colours.append(photo.rgb[rows, columns])
    if not any(map(len, positions)):
        raise InputError(f"{photos[0].name} and the other photos are wholly masked or transparent")
    return Points(np.vstack(positions), np.vstack(colours))
