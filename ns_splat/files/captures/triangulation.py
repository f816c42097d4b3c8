"""Seed points for captures that bring none."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.captures.matching import Features, choose_pairs, detect, match
from ns_splat.progress import working
from ns_splat.scene.blocks import in_threads
from ns_splat.scene.photo import Photo, Points

_MAX_ERROR_PIXELS = 1.5
_MIN_PARALLAX = math.radians(2)
_NONE = Points(np.empty((0, 3)), np.empty((0, 3), np.uint8))


@dataclass(frozen=True, eq=False)
class _Rays:
    """One for each feature."""

    origins: NDArray[np.float64]
    directions: NDArray[np.float64]
    tolerances: NDArray[np.float64]
    """The angle by which each may miss its point."""


@working("Finding points in the photos")
def find_points(photos: Sequence[Photo], pixels: float = math.inf) -> Points:
    """Triangulates features that match between photos. Gives few points or none if there is no texture or parallax.

    Fewer `pixels`, over all the photos that are searched, give fewer points sooner.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    pairs = choose_pairs([photo.camera for photo in photos])
    if not pairs:
        return _NONE
    used = sorted({index for pair in pairs for index in pair})
    features = dict(zip(used, in_threads(lambda index: detect(photos[index], pixels / len(used)), used), strict=True))
    starts = dict(zip(used, np.cumsum([0, *(len(each.pixels) for each in features.values())]), strict=False))
    links = np.concatenate([match(features[a], features[b]) + np.array([starts[a], starts[b]]) for a, b in pairs])

    origin = photos[used[0]].camera.centre
    rays = _rays(list(features.values()), origin)
    _, agree, _ = _intersect(rays, links.ravel(), np.arange(links.size) // 2)
    links = links[agree]
    if len(links) == 0:
        return _NONE

    members, ends = np.unique(links.ravel(), return_inverse=True)
    graph = coo_array((np.ones(len(links)), (ends[::2], ends[1::2])), shape=(len(members), len(members)))
    _, tracks = connected_components(graph, directed=False)
    positions, agree, parallax = _intersect(rays, members, tracks)
    rgb = np.concatenate([each.rgb for each in features.values()])[members]
    keep = agree & (parallax > _MIN_PARALLAX)
    return Points(positions[keep] + origin, _means(rgb, tracks)[keep].round().astype(np.uint8))


def _rays(features: list[Features], origin: NDArray[np.float64]) -> _Rays:
    origins = []
    directions = []
    tolerances = []
    for each in features:
        camera = each.camera
        count = len(each.pixels)
        local = camera.rays(each.pixels)
        directions.append(local / np.linalg.norm(local, axis=1, keepdims=True) @ camera.camera_from_world.rotation)
        origins.append(np.tile(camera.centre - origin, (count, 1)))
        tolerances.append(np.full(count, _MAX_ERROR_PIXELS / camera.fx))
    return _Rays(np.concatenate(origins), np.concatenate(directions), np.concatenate(tolerances))


def _intersect(
    rays: _Rays, members: NDArray[np.intp], groups: NDArray[np.intp]
) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.float64]]:
    """For each group of rays: the nearest point, whether all pass through it, and the angle that they span."""
    origins = rays.origins[members]
    directions = rays.directions[members]
    across = np.eye(3) - directions[:, :, None] * directions[:, None, :]
    normal = _means(across, groups)
    # Solving relative to the group's cameras keeps the term that makes parallel rays solvable free of any unit.
    middles = _means(origins, groups)
    right_side = _means(across @ (origins - middles[groups])[:, :, None], groups)
    points = middles + np.linalg.solve(normal + 1e-12 * np.eye(3), right_side)[:, :, 0]

    offsets = points[groups] - origins
    misses = np.linalg.norm(np.cross(offsets, directions), axis=1)
    strays = misses >= rays.tolerances[members] * (offsets * directions).sum(axis=1)
    parallax = 2 * np.arcsin(np.sqrt(np.linalg.eigvalsh(normal)[:, 0].clip(0, 1)))
    return points, _means(strays, groups) == 0, parallax


def _means(values: np.ndarray, groups: NDArray[np.intp]) -> NDArray[np.float64]:
    counts = np.bincount(groups)
    sums = np.zeros((len(counts), *values.shape[1:]))
    np.add.at(sums, groups, values.astype(np.float64))
    return (sums.T / counts).T
