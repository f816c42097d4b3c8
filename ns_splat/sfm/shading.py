"""Vignetting and tone curves, from how bright each point is in the photos that show it (Goldman, 2010)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ns_splat.files.captures.response import MIDDLE_GREY, Response, squared_radii
from ns_splat.files.captures.tracks import Tracks
from ns_splat.scene.photo import Photo
from ns_splat.sfm.options import ShadingOptions


@dataclass(frozen=True, eq=False)
class _Observations:
    """One row for each time that a photo shows a point."""

    photos: NDArray[np.intp]
    points: NDArray[np.intp]
    brightness: NDArray[np.float64]
    """The logarithm of the mean value around the point, over middle grey."""
    squared_radii: NDArray[np.float64]


def responses(photos: Sequence[Photo], tracks: Tracks, options: ShadingOptions) -> list[Response] | None:
    """One for each photo, or None if their shading is slight.

    The tracks' pixels are those of these photos. All share one vignetting.
    """
    seen = _observations(photos, tracks, options)
    if len(seen.points) < options.min_observations * len(photos):
        return None
    rows = np.arange(len(seen.photos))
    by_photo = sparse.csr_array((np.ones(len(rows)), (rows, seen.photos)), (len(rows), len(photos)))
    falloff = np.column_stack([seen.squared_radii, seen.squared_radii**2])
    tones = by_photo * seen.brightness[:, None]
    # Less contrast in all photos would make them agree without explaining anything, so the changes sum to zero.
    balanced = sparse.eye_array(len(photos), len(photos) - 1) - sparse.eye_array(len(photos), len(photos) - 1, k=-1)
    error, found = _agreeing(seen, sparse.hstack([by_photo, falloff, tones @ balanced], format="csr"), options)
    if error >= options.gain * _agreeing(seen, by_photo, options)[0]:
        return None
    _, (a, b), changes = np.split(found, [len(photos), len(photos) + 2])
    return [Response(float(1 + change), float(a), float(b)) for change in balanced @ changes]


def _agreeing(
    seen: _Observations, terms: sparse.csr_array, options: ShadingOptions
) -> tuple[float, NDArray[np.float64]]:
    """The multiples of the terms that make each point equally bright everywhere, and the mean deviation that is left.

    It minimises absolute deviations, by reweighted least squares.
    """
    rows = np.arange(len(seen.points))
    members = sparse.csr_array((np.ones(len(rows)), (rows, seen.points)))
    weights = np.ones(len(rows))
    for _ in range(options.rounds):
        weighted = members * weights[:, None]
        means = sparse.diags_array(1 / weighted.sum(axis=0).clip(min=1e-9)) @ weighted.T
        centred = terms - members @ (means @ terms)
        deviations = seen.brightness - members @ (means @ seen.brightness)
        pulled = (centred * weights[:, None]).T
        normal = pulled @ centred + options.ridge * sparse.eye_array(terms.shape[1])
        found = spsolve(normal.tocsc(), -pulled @ deviations)
        errors = np.abs(deviations + centred @ found)
        weights = options.noise / np.maximum(errors, options.noise)
    return float(errors.mean()), found


def _observations(photos: Sequence[Photo], tracks: Tracks, options: ShadingOptions) -> _Observations:
    """Each point is averaged over a square that is equally large in the world. Black and white are left out."""
    import cv2

    observations = tracks.observations
    shown = [(index, *observations[each.name]) for index, each in enumerate(photos) if each.name in observations]
    pixel_sizes = []
    coarsest = np.zeros(len(tracks.points.positions))
    for index, _, rows in shown:
        camera = photos[index].camera
        pixel_sizes.append(camera.project(tracks.points.positions[rows])[1] / camera.fx)
        np.maximum.at(coarsest, rows, pixel_sizes[-1])
    columns = []
    for (index, pixels, rows), sizes in zip(shown, pixel_sizes, strict=True):
        camera = photos[index].camera
        reach = (options.reach * coarsest[rows] / sizes)[:, None]
        corners = np.rint([pixels - reach, pixels + reach]).astype(int)
        kept = (corners[0] >= 0).all(axis=1) & (corners[1] <= [camera.width, camera.height]).all(axis=1)
        (left, top), (right, bottom) = corners[:, kept].transpose(0, 2, 1)
        sums = cv2.integral(cv2.cvtColor(photos[index].rgb, cv2.COLOR_RGB2GRAY))
        values = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        values = values / ((right - left) * (bottom - top))
        squares = squared_radii(pixels[kept, 0], pixels[kept, 1], camera.width, camera.height)
        found = np.column_stack([np.full(len(values), index), np.array(rows)[kept], values, squares])
        columns.append(found[(values > options.values[0]) & (values < options.values[1])])
    indices, points, values, squares = np.vstack(columns).T
    return _Observations(indices.astype(int), points.astype(int), np.log(values / MIDDLE_GREY), squares)
