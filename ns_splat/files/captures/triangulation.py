"""Points from features that match between posed photos."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.captures.matching import Features, choose_pairs, detect, match
from ns_splat.files.captures.tracks import NO_TRACKS, Tracks
from ns_splat.progress import working
from ns_splat.scene.blocks import in_threads
from ns_splat.scene.photo import Photo, Points

_MAX_ERROR_PIXELS = 1.5
_MIN_PARALLAX = math.radians(2)
_MAX_ANCHORS = 64


@dataclass(frozen=True, eq=False)
class _Rays:
    """One for each feature."""

    origins: NDArray[np.float64]
    directions: NDArray[np.float64]
    tolerances: NDArray[np.float64]
    """The angle by which each may miss its point."""


@dataclass(frozen=True, eq=False)
class MatchedPhotos:
    """The features of some photos, and which of them match."""

    features: dict[str, Features]
    """By the name of the photo."""
    links: NDArray[np.intp]
    """(n, 2): the rows of two matching features, counted through all the photos."""


@working("Finding points in the photos")
def find_points(photos: Sequence[Photo], pixels: float = math.inf) -> Points:
    """Triangulates features that match between photos. Gives few points or none if there is no texture or parallax.

    Fewer `pixels`, over all the photos that are searched, give fewer points sooner.
    """
    pairs = choose_pairs([photo.camera for photo in photos], _MAX_ANCHORS)
    return triangulate(matched(photos, pairs, pixels)).points


def matched(photos: Sequence[Photo], pairs: Sequence[tuple[int, int]], pixels: float) -> MatchedPhotos:
    """Matches the pairs of photos, by their indices. All that are in a pair share the `pixels` that are searched."""
    used = sorted({index for pair in pairs for index in pair})
    features = dict(zip(used, in_threads(lambda index: detect(photos[index], pixels / len(used)), used), strict=True))
    starts = dict(zip(used, np.cumsum([0, *(len(each.pixels) for each in features.values())]), strict=False))
    links = [match(features[a], features[b]) + np.array([starts[a], starts[b]]) for a, b in pairs]
    named = {photos[index].name: each for index, each in features.items()}
    return MatchedPhotos(named, np.concatenate([np.empty((0, 2), np.intp), *links]))


def triangulate(photos: MatchedPhotos, max_error: float = _MAX_ERROR_PIXELS) -> Tracks:
    """The points that all of their rays pass within `max_error`. Pixels are those of the features' cameras."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if len(photos.links) == 0:
        return NO_TRACKS
    features = list(photos.features.values())
    origin = features[0].camera.centre
    rays = _rays(features, origin, max_error)
    _, agree, _ = _intersect(rays, photos.links.ravel(), np.arange(photos.links.size) // 2)
    links = photos.links[agree]
    if len(links) == 0:
        return NO_TRACKS

    members, ends = np.unique(links.ravel(), return_inverse=True)
    graph = coo_array((np.ones(len(links)), (ends[::2], ends[1::2])), shape=(len(members), len(members)))
    _, tracks = connected_components(graph, directed=False)
    positions, agree, parallax = _intersect(rays, members, tracks)
    rgb = np.concatenate([each.rgb for each in features])[members]
    keep = agree & (parallax > _MIN_PARALLAX)
    points = Points(positions[keep] + origin, _means(rgb, tracks)[keep].round().astype(np.uint8))

    rows = np.full(len(rays.origins), -1)
    rows[members] = np.where(keep, keep.cumsum() - 1, -1)[tracks]
    by_photo = np.split(rows, np.cumsum([len(each.pixels) for each in features])[:-1])
    observations = {
        name: (each.pixels[own >= 0], own[own >= 0].tolist())
        for (name, each), own in zip(photos.features.items(), by_photo, strict=True)
    }
    return Tracks(points, observations)


def _rays(features: list[Features], origin: NDArray[np.float64], max_error: float) -> _Rays:
    origins = []
    directions = []
    tolerances = []
    for each in features:
        camera = each.camera
        count = len(each.pixels)
        local = camera.rays(each.pixels)
        directions.append(local / np.linalg.norm(local, axis=1, keepdims=True) @ camera.camera_from_world.rotation)
        origins.append(np.tile(camera.centre - origin, (count, 1)))
        tolerances.append(np.full(count, max_error / camera.fx))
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
