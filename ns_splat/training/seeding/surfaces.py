"""Flat Gaussians on the planes that stereo found, each surface taken from the photo that shows it best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from ns_splat.scene import harmonics
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.shapes import factored
from ns_splat.training.seeding.stereo import CELL, PlaneMap

MATCHED = 0.8
"""The cost below which a cell's plane is taken as evidence."""
_SAME_DEPTH = 0.03
_IN_FRONT = 0.93  # A photo sees through a point that is nearer than this share of its own depth.
_SURROUNDINGS = 9  # cells
_STANDING_OUT = 1.1  # times the inverse depth of a cell's surroundings
_WIDTH = 0.7  # A deviation, in cells. Neighbours then overlap enough to be opaque.
_THICKNESS = 0.1  # of the width
_CONFIRMED_LOGIT, _LONE_LOGIT = 1.0, -1.0


@dataclass(frozen=True, eq=False)
class Patches:
    """The cells of one photo as pieces of surface in the world."""

    plane_map: PlaneMap
    centres: NDArray[np.float64]
    sides: NDArray[np.float64]
    """(n, 3, 2): the edges of each patch, along the photo's rows and columns."""
    distant: NDArray[np.bool_]
    """The cells that are too far away for the photos to tell their depth."""
    confirmed: NDArray[np.int64]
    """The number of other photos that found the same surface."""
    refuted: NDArray[np.int64]
    """The number of other photos that see through it."""

    @staticmethod
    def of(plane_map: PlaneMap, maps: Sequence[PlaneMap], farthest: float) -> Patches:
        camera = plane_map.camera
        rays = plane_map.rays
        inverse_depths = (plane_map.planes * rays).sum(axis=1)
        depths = 1 / np.maximum(inverse_depths, 1 / farthest)[:, None]
        centres = camera.camera_from_world.inverse().apply(rays * depths)
        slopes = np.eye(3, 2) - rays[:, :, None] * (plane_map.planes[:, :2] * depths)[:, None]
        sides = camera.camera_from_world.rotation.T @ slopes * depths[:, None] * CELL / [camera.fx, camera.fy]
        confirmed, refuted = np.zeros((2, len(rays)), np.int64)
        for other in maps:
            if other is not plane_map:
                inside, cells, ratios = other.depth_ratios(centres)
                matched = other.shown[cells] & (other.costs[cells] < MATCHED)
                confirmed[inside] += matched & (np.abs(ratios - 1) < _SAME_DEPTH)
                refuted[inside] += matched & (ratios < _IN_FRONT)
        return Patches(plane_map, centres, sides, inverse_depths < 1 / farthest, confirmed, refuted)

    @property
    def normals(self) -> NDArray[np.float64]:
        """Each is as long as its patch is large."""
        return np.cross(self.sides[..., 0], self.sides[..., 1])


def _stands_out(plane_map: PlaneMap) -> NDArray[np.bool_]:
    """The cells that lie well in front of most around them. Unless another photo confirms one, it would float."""
    inverse_depths = (plane_map.planes * plane_map.rays).sum(axis=1).reshape(plane_map.shape)
    return (inverse_depths >= _STANDING_OUT * ndimage.median_filter(inverse_depths, _SURROUNDINGS)).ravel()


def surface_gaussians(
    patches: Sequence[Patches], skies: Sequence[NDArray[np.bool_]], origin: NDArray[np.float64], limit: int
) -> Gaussians[Tensor]:
    """At most `limit`, for the patches that are not sky, not outvoted, and not in another photo at a finer scale."""
    areas = []
    for own, sky in zip(patches, skies, strict=True):
        usable = own.plane_map.shown & ~own.distant & ~sky & (own.confirmed >= own.refuted)
        usable &= (own.confirmed > 0) | ~_stands_out(own.plane_map)
        areas.append(np.where(usable, np.linalg.norm(own.normals, axis=1), np.inf))
    columns = []
    for own, own_areas in zip(patches, areas, strict=True):
        kept = np.isfinite(own_areas)
        for other, other_areas in zip(patches, areas, strict=True):
            rows = np.flatnonzero(kept)
            inside, cells, ratios = other.plane_map.depth_ratios(own.centres[rows])
            kept[rows[inside]] = (np.abs(ratios - 1) >= _SAME_DEPTH) | (other_areas[cells] >= own_areas[rows[inside]])
        thickness = _THICKNESS * own.normals[kept] / np.sqrt(own_areas[kept, None])
        axes = _WIDTH * np.dstack([own.sides[kept], thickness])
        logits = np.where(own.confirmed[kept] > 0, _CONFIRMED_LOGIT, _LONE_LOGIT)
        columns.append(
            (own.centres[kept] - origin, axes @ axes.transpose(0, 2, 1), logits, own.plane_map.colours[kept])
        )
    count = sum(len(column[0]) for column in columns)
    chosen = np.linspace(0, max(0, count - 1), min(limit, count)).astype(int)
    means, covariances, logit_opacities, colours = (
        torch.from_numpy(np.concatenate(each)[chosen]).float() for each in zip(*columns, strict=True)
    )
    # Those that remain under a small budget widen to cover the others.
    log_scales, wxyz = factored(covariances * (count / max(1, len(chosen))))
    return Gaussians(means, log_scales, wxyz, logit_opacities, harmonics.dc(colours)[:, :, None], origin)
