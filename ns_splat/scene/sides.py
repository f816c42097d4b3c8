"""Which of an object's Gaussians show from which side. A set of sides is an integer with a bit for each."""

from __future__ import annotations

import math

import numpy as np
import torch
from numpy.typing import NDArray

import shared_cuda
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import distances_from
from ns_splat.scene.gaussians import Gaussians

Sides = NDArray[np.int64]

_COUNT = 62
_EVERY_SIDE = (1 << _COUNT) - 1
_SPACING = math.sqrt(4 * math.pi / _COUNT)  # radians between neighbouring sides
_NEGLIGIBLE = 0.01  # The share of a side's blend weight that its faintest Gaussians may have together.
_DISTANCE = 8.0  # Of the cameras, in radii of the ball that they frame.
_PIXELS_PER_GAUSSIAN = 4
_WIDTHS = 48, 512  # The least and the most pixels across a picture.


def _evenly_around(count: int) -> NDArray[np.float64]:
    """Directions on a Fibonacci spiral."""
    z = (2 * np.arange(count) + 1) / count - 1
    angles = np.arange(count) * math.pi * (3 - math.sqrt(5))
    return np.column_stack([np.sqrt(1 - z**2) * np.cos(angles), np.sqrt(1 - z**2) * np.sin(angles), z])


_DIRECTIONS = _evenly_around(_COUNT)
_BITS = 1 << np.arange(_COUNT, dtype=np.int64)


def sides_showing(
    gaussians: Gaussians[np.ndarray], centre: NDArray[np.float64], radius: float
) -> tuple[Sides, NDArray[np.float32]]:
    """The sides from which each Gaussian shows, and its blend weight over all of them.

    Only the ball about `centre` is looked at. A Gaussian outside it counts as showing from every side.
    """
    width = int(np.clip(math.sqrt(_PIXELS_PER_GAUSSIAN * len(gaussians)), *_WIDTHS))
    focal = width / 2 * math.sqrt(_DISTANCE**2 - 1)
    parameters = shared_cuda.Parameters(**gaussians.to("cpu").parameters())
    ones = torch.ones(width, width, 1)
    sides = np.where(distances_from(centre, gaussians.means) > radius, _EVERY_SIDE, 0)
    total = np.zeros(len(gaussians), np.float32)
    for direction, bit in zip(_DIRECTIONS, _BITS, strict=True):
        camera = Camera.looking_at(centre + _DISTANCE * radius * direction, centre, (0, 0, 1), focal, width, width)
        pose = torch.tensor(camera.camera_from_world.matrix[:3], dtype=torch.float32)
        view = shared_cuda.View(pose, focal, focal, width / 2, width / 2, width, width, 0.0, gaussians.antialiased)
        weights = shared_cuda.lift(parameters, view, ones)[:, 0].numpy()
        rising = np.sort(weights)
        sums = np.cumsum(rising)
        sides |= bit * (weights >= rising[np.searchsorted(sums, _NEGLIGIBLE * sums[-1])])
        total += weights
    return sides, total


def sides_facing(eyes: NDArray[np.float64], radius: float) -> Sides:
    """For each eye (m, 3), the sides from which it sees some part of a ball about zero. From within, that is all."""
    distances = np.linalg.norm(eyes, axis=1)
    angles = _SPACING + np.arcsin(radius / np.maximum(distances, radius))
    facing = eyes @ _DIRECTIONS.T >= (distances * np.cos(angles))[:, None]
    return np.where(distances > radius, facing @ _BITS, -1)
