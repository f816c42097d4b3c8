"""Large inputs, made from small ones."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.shapes import axes


def subdivided(source: Gaussians[np.ndarray], count: int) -> Gaussians[np.ndarray]:
    """The same scene in `count` Gaussians. Each becomes several smaller ones that cover a little more than it did."""
    rows = np.arange(count) * len(source) // count
    shrink = min(1.0, 1.3 * math.sqrt(len(source) / count))
    random = np.random.default_rng(0).standard_normal((count, 3), np.float32)
    result = source[rows]
    result.means[:] += math.sqrt(1 - shrink**2) * np.einsum("nij,nj->ni", axes(source.to("cpu")).numpy()[rows], random)
    return replace(result, log_scales=result.log_scales + np.float32(math.log(shrink)))
