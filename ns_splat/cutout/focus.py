"""The point that the photos circle."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene.camera import Camera

_ROUNDS = 20
_AIM = 0.15  # Radians. A photo that misses the focus by this much counts half in placing it.


def focus_of(cameras: Sequence[Camera]) -> NDArray[np.float64]:
    """The point that the optical axes pass most closely, by reweighted least squares on the angles of their misses."""
    centres = np.stack([camera.centre for camera in cameras])
    middle = centres.mean(axis=0)
    centres = centres - middle
    forwards = np.stack([camera.camera_from_world.rotation[2] for camera in cameras])
    across = np.eye(3) - forwards[:, :, None] * forwards[:, None]
    weights = np.ones(len(cameras))
    for _ in range(_ROUNDS):
        weighted = weights[:, None, None] * across
        focus = np.linalg.lstsq(weighted.sum(axis=0), np.einsum("nij,nj->i", weighted, centres), None)[0]
        offsets = focus - centres
        misses = np.arctan2(np.linalg.norm(np.cross(offsets, forwards), axis=1), (offsets * forwards).sum(axis=1))
        weights = 1 / (1 + (misses / _AIM) ** 2)
    return middle + focus


def directions_to(point: NDArray[np.float64], cameras: Sequence[Camera]) -> NDArray[np.float64]:
    """The unit vector (n, 3) from each camera to the point."""
    offsets = point - np.stack([camera.centre for camera in cameras])
    return offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=1e-30)


def clearance(point: NDArray[np.float64], camera: Camera) -> float:
    """The radius of the largest ball around the point that the camera has wholly in view. Negative if there is none."""
    corners = camera.rays([[0, 0], [camera.width, 0], [camera.width, camera.height], [0, camera.height]])
    inwards = np.cross(corners, np.roll(corners, -1, axis=0))
    return float((inwards @ camera.camera_from_world.apply(point) / np.linalg.norm(inwards, axis=1)).min())


def spread_views(focus: NDArray[np.float64], cameras: Sequence[Camera], count: int) -> list[int]:
    """Up to `count` cameras from all sides, by farthest point sampling. Wide views are preferred to close-ups."""
    clearances = np.array([clearance(focus, camera) for camera in cameras])
    merits = (clearances / np.quantile(clearances, 0.75)).clip(0, 1) ** 3
    directions = directions_to(focus, cameras)
    gaps = 2 + directions @ directions.mean(axis=0)
    chosen: list[int] = []
    while len(chosen) < count and (gaps * merits).max() > 0:
        chosen.append(int((gaps * merits).argmax()))
        distances = np.linalg.norm(directions - directions[chosen[-1]], axis=1)
        gaps = distances if len(chosen) == 1 else np.minimum(gaps, distances)
    return chosen


def distance_to(point: NDArray[np.float64], cameras: Sequence[Camera]) -> float:
    """The median camera's distance from the point."""
    return float(np.median([np.linalg.norm(camera.centre - point) for camera in cameras]))
