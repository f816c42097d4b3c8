"""Gaussians that hang where new views will be taken from."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians

_MAGNIFIED = 40.0
_FARTHEST = 2.0  # viewing distances. It spares most Gaussians the search among the cameras.


def in_the_way(
    gaussians: Gaussians[Tensor], gaps: Float[Tensor, " n"], cameras: Sequence[Camera], viewing_distance: float
) -> Bool[Tensor, " n"]:
    """Those that are many times nearer to a likely eye, by `gaps`, than to any camera that has them in view.

    Photos from across a place hardly tell how far a Gaussian is from the wall behind it. From nearby it fills the view.
    """
    found = _MAGNIFIED * gaps < _FARTHEST * viewing_distance
    rows = found.nonzero()[:, 0]
    places = gaussians.means[rows].numpy(force=True) + gaussians.origin
    reach, left = _MAGNIFIED * gaps[rows].numpy(force=True), np.arange(len(rows))
    for camera in cameras:
        if len(left):
            near = np.linalg.norm(places[left] - camera.centre, axis=1) < reach[left]
            left = left[~(near & camera.sees(places[left]))]
    return torch.zeros_like(found).index_fill_(0, rows[left], True)
