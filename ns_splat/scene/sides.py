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
from shared_cuda.blending import lift_footprints
from shared_cuda.projection import INVERSE_HEIGHT, INVERSE_WIDTH, OPACITY, project

Sides = NDArray[np.int64]

_COUNT = 62
_EVERY_SIDE = (1 << _COUNT) - 1
_NEAR = 0.33  # The radians within which a direction counts as a side's. That is three quarters of their spacing.
_LEAST_SHOWN = 0.03  # A Gaussian is hidden if others leave it less than this share of its blend weight.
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
        footprints = project(parameters, view, coloured=False)[0]
        weights = lift_footprints(footprints, ones)[:, 0].numpy()
        sides |= bit * (weights >= _LEAST_SHOWN * _uncovered_weights(footprints.numpy()))
        total += weights
    return sides, total


def _uncovered_weights(footprints: NDArray[np.float32]) -> NDArray[np.float32]:
    """The blend weight that each footprint would have with nothing before it."""
    inverse_areas = footprints[:, INVERSE_WIDTH] * footprints[:, INVERSE_HEIGHT]
    return 2 * math.pi * footprints[:, OPACITY] / inverse_areas.clip(min=1e-30)


def sides_facing(eyes: NDArray[np.float64], radius: float) -> Sides:
    """For each eye (m, 3), the sides from which it sees some part of a ball about zero. From within, that is all."""
    distances = np.linalg.norm(eyes, axis=1)
    angles = _NEAR + np.arcsin(radius / np.maximum(distances, radius))
    along = eyes @ _DIRECTIONS.T
    facing = along >= np.minimum(distances * np.cos(angles), along.max(axis=1))[:, None]
    return np.where(distances > radius, facing @ _BITS, -1)
