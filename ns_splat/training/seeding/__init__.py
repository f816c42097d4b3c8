"""The first Gaussians: round ones at the sparse points, flat ones on the surfaces between them, and a distant sky."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.files.cache import cached
from ns_splat.progress import working
from ns_splat.scene import harmonics
from ns_splat.scene.blocks import together
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians, origin_for
from ns_splat.scene.photo import Photo, Points
from ns_splat.scene.upright import up_of_cameras
from ns_splat.scene.viewing import SKY_DISTANCE, evenly_spaced, viewing_distance
from ns_splat.training.backdrop import backdrop_of, cut_out
from ns_splat.training.seeding.sky import sky_cells, sky_shell
from ns_splat.training.seeding.stereo import plane_maps
from ns_splat.training.seeding.surfaces import Patches, surface_gaussians
from shared_cuda import morton_order, nearest

_POINT_LOGIT, _SKY_LOGIT = -0.85, 2.0
_ENOUGH_POINTS = 100
_GUESSES, _GUESSING_PHOTOS = 5000, 32
_STEREO_PHOTOS = 40
_STEREO_POINTS = 20_000
_STEREO_PIXELS, _STEREO_PIXELS_PER_PHOTO = 1_200_000, 130_000


@working("Placing the first Gaussians")
def seed_gaussians(
    points: Points, photos: Sequence[Photo], limit: int, seed: int, up: NDArray[np.float64] | None = None
) -> Gaussians[Tensor]:
    """At most `limit` Gaussians, on the CPU. The sky is sought around `up`, which is by default the photos' tops."""
    random = np.random.default_rng(seed)
    cameras = [photo.camera for photo in photos]
    backdrop = backdrop_of(photos)
    photos = [cut_out(photo, backdrop) for photo in evenly_spaced(photos, _STEREO_PHOTOS)]
    positions, first = np.unique(points.positions, axis=0, return_index=True)
    in_view = np.any([camera.sees(sample(positions, 5000)) for camera in evenly_spaced(cameras, 200)], axis=0)
    if in_view.sum() >= _ENOUGH_POINTS:
        points = Points(positions, points.rgb[first])
    else:
        points = _guessed(photos, viewing_distance(positions, cameras), random)
    origin = origin_for(points.positions)
    distance = viewing_distance(points.positions, cameras)

    given = photos, points.positions, origin, distance, up, 2 * limit // 3, seed
    arrays = cached("dense-seeds", given, lambda: _dense(*given).numpy().parameters())
    dense = Gaussians(**arrays, origin=origin, antialiased=False).to("cpu")
    kept = random.permutation(len(points.positions))[: limit - len(dense)]
    means = torch.from_numpy(points.positions[kept] - origin).float()
    neighbours = torch.cat([means, dense.means])
    gaps = nearest(neighbours, means, min(4, len(neighbours)))[0].sum(dim=1) / 3
    deviations = gaps.clamp(1e-4 * distance, 0.05 * distance).numpy()
    sparse = _round(points.positions[kept], deviations, points.rgb[kept] / 255, _POINT_LOGIT, origin)
    if len(dense):  # With the axes of the surface that it lies on, a round Gaussian flattens without having to turn.
        sparse.wxyz[:] = dense.wxyz[nearest(dense.means, means, 1)[1][:, 0]]
    gaussians = together(sparse, dense)
    return gaussians[morton_order(gaussians.means)].map(Tensor.contiguous)


def _dense(
    photos: Sequence[Photo],
    points: NDArray[np.float64],
    origin: NDArray[np.float64],
    distance: float,
    up: NDArray[np.float64] | None,
    limit: int,
    seed: int,
) -> Gaussians[Tensor]:
    """The surfaces and the sky, as far as stereo finds them."""
    pixels = min(_STEREO_PIXELS // len(photos), _STEREO_PIXELS_PER_PHOTO)
    maps = plane_maps(photos, sample(points, _STEREO_POINTS), pixels, seed)
    if not maps:
        return _round(np.empty((0, 3)), np.empty(0), np.empty((0, 3)), 0.0, origin)
    patches = [Patches.of(each, maps, SKY_DISTANCE * distance) for each in maps]
    up = up_of_cameras([photo.camera for photo in photos]) if up is None else up
    skies = [np.zeros_like(each.distant) if up is None else sky_cells(each, up) for each in patches]
    directions, colours, spacing = sky_shell(patches, skies, limit // 7)

    centres = np.stack([photo.camera.centre for photo in photos])
    middle = centres.mean(axis=0)
    radius = SKY_DISTANCE * distance + 2 * np.linalg.norm(centres - middle, axis=1).max()
    deviations = np.full(len(directions), 0.7 * spacing * radius)
    sky = _round(middle + radius * directions, deviations, colours, _SKY_LOGIT, origin)
    return together(surface_gaussians(patches, skies, origin, limit - len(sky)), sky)


def _round(
    positions: np.ndarray,
    deviations: np.ndarray,
    colours: np.ndarray,
    logit_opacity: float,
    origin: NDArray[np.float64],
) -> Gaussians[Tensor]:
    count = len(positions)
    log_scales = np.log(deviations)[:, None].repeat(3, axis=1)
    wxyz = np.tile([1.0, 0, 0, 0], (count, 1))
    arrays = positions - origin, log_scales, wxyz, np.full(count, logit_opacity), harmonics.dc(colours)[:, :, None]
    means, log_scales, wxyz, logit_opacities, sh = (array.astype(np.float32) for array in arrays)
    return Gaussians(means, log_scales, wxyz, logit_opacities, sh, origin).to("cpu")


def _guessed(photos: Sequence[Photo], distance: float, random: np.random.Generator) -> Points:
    """Pixels that show something, at random depths around `distance`."""
    photos = evenly_spaced(photos, _GUESSING_PHOTOS)
    positions, colours = [], []
    for photo in photos:
        camera = photo.camera
        rows, columns = np.nonzero(photo.shown)
        picked = random.choice(len(rows), min(len(rows), _GUESSES // len(photos)), replace=False)
        rows, columns = rows[picked], columns[picked]
        rays = camera.rays(np.column_stack([columns, rows]) + 0.5)
        depths = distance * np.exp(random.normal(0, 0.3, len(rows)))
        positions.append(camera.camera_from_world.inverse().apply(rays * depths[:, None]))
        colours.append(photo.rgb[rows, columns])
    if not any(map(len, positions)):
        raise InputError(f"{photos[0].name} and the other photos are wholly masked or transparent")
    return Points(np.vstack(positions), np.vstack(colours))
