"""Where a splat is and how large, in terms that a few far or enormous Gaussians do not change."""

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene.gaussians import Array, Gaussians


def sample(array: Array, count: int = 20_000) -> Array:
    """At most `count` rows, evenly spread."""
    return array[:: 1 + len(array) // count]


def bounding_sphere(points: np.ndarray) -> tuple[NDArray[np.float64], float]:
    """The points' median, and the radius about it that holds nine in ten of them (1 where they coincide)."""
    some = sample(points).astype(np.float64)
    centre = np.sort(some, axis=0)[len(some) // 2]
    distances = np.sort(np.linalg.norm(some - centre, axis=1))
    return centre, float(distances[(len(some) - 1) * 9 // 10]) or 1.0


def typical_size(gaussians: Gaussians[np.ndarray]) -> float:
    """The median of the Gaussians' largest standard deviations."""
    largest = np.sort(sample(gaussians.log_scales).max(axis=1))
    return float(np.exp(np.float64(largest[len(largest) // 2])))


def needs_origin(gaussians: Gaussians[np.ndarray]) -> bool:
    """Whether adding the origin to the float32 means would move them by over a hundredth of a typical Gaussian."""
    return bool(np.abs(gaussians.origin).max() * 2.0**-24 > typical_size(gaussians) / 100)
