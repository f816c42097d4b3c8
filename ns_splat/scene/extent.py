"""Where a splat is and how large, in terms that a few far or enormous Gaussians do not change."""

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene.gaussians import Array, Gaussians

FAR = 8.0
"""From this many radii of the bounding sphere on, a Gaussian is no part of the scene itself."""
_SKY_ANGLES = (1e-3, 0.5)
"""A sky Gaussian's size over its distance: from about a pixel, to where it would reach into the scene."""


def sample(array: Array, count: int = 20_000) -> Array:
    """At most `count` rows, evenly spread."""
    return array[:: 1 + len(array) // count]


def bounding_sphere(points: np.ndarray) -> tuple[NDArray[np.float64], float]:
    """The points' median, and the radius about it that holds nine in ten of them (1 where they coincide)."""
    some = sample(points).astype(np.float64)
    centre = np.sort(some, axis=0)[len(some) // 2]
    distances = np.sort(np.linalg.norm(some - centre, axis=1))
    return centre, float(distances[(len(some) - 1) * 9 // 10]) or 1.0


def is_sky(gaussians: Gaussians[np.ndarray]) -> NDArray[np.bool_]:
    """Which Gaussians lie far beyond the scene and are large enough to be seen from it, as those of a sky are."""
    centre, radius = bounding_sphere(gaussians.means)
    distances = distances_from(centre, gaussians.means)
    far = np.flatnonzero(distances > FAR * radius)
    angles = np.exp(gaussians.log_scales[far].max(axis=1, initial=-np.inf)) / distances[far]
    sky = np.zeros(len(gaussians), bool)
    sky[far] = (angles > _SKY_ANGLES[0]) & (angles < _SKY_ANGLES[1])
    return sky


def distances_from(centre: NDArray[np.float64], points: np.ndarray) -> NDArray[np.float32]:
    offsets = points - centre.astype(np.float32)
    return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))


def typical_size(gaussians: Gaussians[np.ndarray]) -> float:
    """The median of the Gaussians' largest standard deviations."""
    largest = np.sort(sample(gaussians.log_scales).max(axis=1))
    return float(np.exp(np.float64(largest[len(largest) // 2])))


def needs_origin(gaussians: Gaussians[np.ndarray]) -> bool:
    """Whether adding the origin to the float32 means would move them by over a hundredth of a typical Gaussian."""
    return bool(np.abs(gaussians.origin).max() * 2.0**-24 > typical_size(gaussians) / 100)
