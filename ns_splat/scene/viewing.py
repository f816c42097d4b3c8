"""How a set of cameras sees a scene."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians

Item = TypeVar("Item")

SKY_DISTANCE = 30.0
"""Training puts the sky at least this many viewing distances away. Photos tell no depths apart beyond that."""
_CAMERAS = 32
_NEIGHBOURS = 4


def evenly_spaced(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of the items, evenly spaced."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def likely_viewpoints(cameras: Sequence[Camera]) -> NDArray[np.float64]:
    """Where new views are likely to be taken from: the cameras' centres, and places on the way to their neighbours."""
    from scipy.spatial import KDTree

    centres = np.stack([camera.centre for camera in cameras])
    near = KDTree(centres).query(centres, range(1, 1 + min(1 + _NEIGHBOURS, len(centres))))[1]
    ways = centres[near[:, 1:]] - centres[:, None]
    return np.vstack([centres, *((centres[:, None] + share * ways).reshape(-1, 3) for share in (0.25, 0.5, 0.75))])


def viewing_distance(scene: Gaussians[Any] | NDArray[np.float64], cameras: Sequence[Camera]) -> float:
    """How far away a typical camera's subject is. Every length in training is a multiple of this."""
    positions = scene.map(sample).numpy().means + scene.origin if isinstance(scene, Gaussians) else sample(scene)
    cameras = evenly_spaced(cameras, _CAMERAS)
    depths = [camera.project(positions)[1][camera.sees(positions)] for camera in cameras]
    if medians := [np.median(seen) for seen in depths if len(seen)]:
        return float(np.median(medians))
    # With nothing in view to go by, the subject is about as far away as the cameras are apart.
    centres = np.stack([camera.centre for camera in cameras])
    return 1.5 * float(np.median(np.linalg.norm(centres - centres.mean(axis=0), axis=1))) or 1.0


def random_side(
    camera: Camera, subject: NDArray[np.float64], deviation: float, random: np.random.Generator
) -> NDArray[np.float64]:
    """The unit vector from the subject to the camera, plus normal noise along each axis. It is not normalised again."""
    offset = camera.centre - subject
    up = -camera.camera_from_world.rotation[1]
    turn = deviation * random.normal(size=3)
    turn -= 2 * min(0.0, turn @ up) * up  # From below, a view would mostly show the ground's underside.
    return offset / np.linalg.norm(offset) + turn
