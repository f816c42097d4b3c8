"""A first view of a splat that has no cameras."""

from __future__ import annotations

import itertools

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ns_splat.progress import working
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import lift
from ns_splat.scene.subsample import subsampled

_DISTANCES = (1, 2, 3, 4.5, 7)  # in radii of the inner half of the Gaussians
_TURNS = 6
_ELEVATIONS, _BELOW = (0.15, 0.4, -2.0), 0.5  # A view from below counts for less. It is for when `up` is wrong.
_VEIL = 0.002  # A Gaussian that fills more of the picture is in the way, as a wall is from outside.
_COARSE = 50  # In a splat of few Gaussians, it must also fill this many times an even share.
_WIDTH, _HEIGHT, _FOCAL = 160, 120, 130.0


@working("Choosing the first view")
def overview(gaussians: Gaussians[Tensor], up: NDArray[np.float64]) -> Camera:
    """Of some views around the middle, the one that shows the most Gaussians: outside an object, inside a room."""
    gaussians = subsampled(gaussians)
    points = sample(gaussians.numpy().means) + gaussians.origin
    centre = np.median(points, axis=0)
    radius = float(np.median(np.linalg.norm(points - centre, axis=1))) or float(gaussians.log_scales.max().exp())
    across = np.linalg.svd(up[None])[2][1:]
    ones = gaussians.means.new_ones(_HEIGHT, _WIDTH, 1)

    def camera(distance: float, angle: float, elevation: float) -> Camera:
        outwards = np.array([np.cos(angle), np.sin(angle)]) @ across + elevation * up
        return Camera.looking_at(centre + distance * radius * outwards, centre, up, _FOCAL, _WIDTH, _HEIGHT)

    def shown(view: Camera) -> float:
        shares = lift(gaussians, view, ones) / ones.numel()
        detail = float(torch.sum(shares**0.25))  # Many small shares beat a few large ones.
        clear = 1 - float(shares[shares > max(_VEIL, _COARSE / len(shares))].sum())
        return (
            (1 if (view.centre - centre) @ up > 0 else _BELOW) * detail * (clear * float(view.sees(points).mean())) ** 2
        )

    angles = np.linspace(0, 2 * np.pi, _TURNS, endpoint=False)
    return max(itertools.starmap(camera, itertools.product(_DISTANCES, angles, _ELEVATIONS)), key=shown)
