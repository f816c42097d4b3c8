"""The sky as Gaussians on a distant shell. Without them, training paints it onto whatever is near."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from ns_splat.training.seeding.surfaces import MATCHED, Patches

_PLAIN = 0.02  # The contrast of a cell that stereo cannot place.
_COOL = 0.97  # The least ratio of blue to red. Plain walls under lamps are warmer.
_BRIGHT = 0.5  # A sky has this much blue, or more than most of its photo.
_SOLID = 0.3  # A plain region is a wall if stereo placed this share of it, or sparse points lie in it.
_CLEARLY_BETTER = 0.15  # By this cost, a plane must beat infinity to count as placed.
_LEAST = 0.01  # of a picture, for one region
_SPACING = math.radians(3)  # between the shell's Gaussians
_MARGIN = 1.5  # spacings. The shell goes on for this far behind the skyline.


def sky_cells(patches: Patches, up: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The cells of a photo that show sky.

    Those match the other photos at infinity, or are plain and blue or white. They form a region that is mostly above
    the horizon, that reaches the picture's edge, and that stereo could not place.
    """
    found = patches.plane_map
    at_infinity = patches.distant & (found.costs < MATCHED)
    red, _, blue = found.colours.T
    plain = (found.contrasts < _PLAIN) & (blue > _COOL * red) & (blue > min(_BRIGHT, np.median(blue)))
    labels, count = ndimage.label((found.shown & (plain | at_infinity)).reshape(found.shape))
    at_edge = np.isin(np.arange(count + 1), np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    placed = ~patches.distant & (patches.confirmed > 0) & (found.costs + _CLEARLY_BETTER < found.costs_at_infinity)
    labels = labels.ravel()
    solid = np.bincount(labels, placed | found.has_point) > _SOLID * np.bincount(labels)
    large = np.bincount(labels) > _LEAST * len(labels)
    overhead = np.bincount(labels, _directions(patches) @ up) > 0
    return (labels > 0) & (at_edge & large & overhead & ~solid)[labels]


def sky_shell(
    patches: Sequence[Patches], skies: Sequence[NDArray[np.bool_]], limit: int
) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    """At most `limit` evenly spaced directions in which photos show sky, its colours there, and their spacing."""
    seen = np.vstack([_directions(each)[sky] for each, sky in zip(patches, skies, strict=True)])
    colours = np.vstack([each.plane_map.colours[sky] for each, sky in zip(patches, skies, strict=True)])
    if len(seen) == 0 or limit == 0:
        return np.empty((0, 3)), np.empty((0, 3)), _SPACING
    tree = KDTree(seen)
    spacing = _SPACING
    while True:
        directions = _fibonacci_sphere(round(4 * math.pi / spacing**2))
        directions = directions[tree.query(directions)[0] < _MARGIN * spacing]
        if len(directions) <= limit:
            nearest = tree.query(directions, range(1, min(8, len(seen)) + 1))[1]
            return directions, colours[nearest].mean(axis=1), spacing
        spacing *= 1.3


def _directions(patches: Patches) -> NDArray[np.float64]:
    rays = patches.plane_map.rays @ patches.plane_map.camera.camera_from_world.rotation
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _fibonacci_sphere(count: int) -> NDArray[np.float64]:
    heights = 1 - (2 * np.arange(count) + 1) / max(1, count)
    angles = math.pi * (3 - math.sqrt(5)) * np.arange(count)
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])
