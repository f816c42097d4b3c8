"""Which way is up, for showing a scene. No method's result depends on it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ns_splat.scene import view_selection
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians

Vector = NDArray[np.float64]

_USUAL = np.array([0.0, -1.0, 0.0])  # COLMAP's, and so that of most splat files.
_SURVEYED = 2 * view_selection.FOCAL / view_selection.WIDTH, view_selection.HEIGHT / view_selection.WIDTH
_NEAR_USUAL, _FLAT, _BOTTOM_HEAVY = 0.9, 0.6, 0.1


def is_surveyed(camera: Camera) -> bool:
    """Whether it was chosen for a splat that had no cameras. The top of its picture then says nothing."""
    return bool(np.allclose(np.array([camera.fx, camera.cy]) / camera.cx, _SURVEYED))


def up_of_tops(tops: Vector) -> Vector:
    """The mean of the directions (n, 3) in which the photos' tops point."""
    up = tops.sum(axis=0) + 1e-3 * tops[0]  # They may cancel.
    return up / np.linalg.norm(up)


def up_of_cameras(cameras: Sequence[Camera]) -> Vector | None:
    tops = [-camera.camera_from_world.rotation[1] for camera in cameras if not is_surveyed(camera)]
    return up_of_tops(np.stack(tops)) if tops else None


def up_of(gaussians: Gaussians[Tensor], cameras: Sequence[Camera]) -> Vector:
    tops = [-camera.camera_from_world.rotation[1] for camera in cameras if not is_surveyed(camera)]
    return up_of_tops(np.stack(tops)) if tops else ups_of_shape(gaussians)[0]


def ups_of_shape(gaussians: Gaussians[Tensor]) -> list[Vector]:
    """Both ways along the three axes that most surfaces are square to, the likeliest up first.

    Places are wider than they are high, and most of what they hold is near the ground.
    """
    places, normals, _ = view_selection.surfaces(gaussians, np.random.default_rng(0))
    candidates, squareness = normals[::4], view_selection.squareness(normals)
    first = candidates[squareness.argmax()]
    second = candidates[(squareness * (1 - np.abs(candidates @ first)) ** 4).argmax()]
    axes = np.linalg.qr(np.column_stack([first, second]), mode="complete")[0].T
    low, middle, high = np.quantile(places @ axes.T, [0.02, 0.5, 0.98], axis=0)
    extents = np.maximum(high - low, np.finfo(np.float64).tiny)
    skews = (high + low - 2 * middle) / extents
    order = extents.argsort()
    ups = [axes[index] * np.copysign(1, side * skews[index]) for side in (1, -1) for index in order]
    usual = max(ups, key=lambda up: float(up @ _USUAL))
    flat = extents[order[0]] < _FLAT * extents[order[1]]
    if usual @ _USUAL > _NEAR_USUAL and (not flat or skews @ axes @ usual > _BOTTOM_HEAVY):
        ups.sort(key=lambda up: (-abs(float(up @ usual)), up is not usual))
    return ups
