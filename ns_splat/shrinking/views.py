"""Random views of a splat from all sides, near and far, by which a smaller one is compared with it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.files.splats.packing import opacities
from ns_splat.scene import extent
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render

_FOCAL = 400.0
_SIDE = 384  # pixels
_NEAREST = 4.0  # The pixels that a typical standard deviation measures at the place that the nearest view looks at.
_FARTHEST = 2.8  # radii of the whole splat
_SMALLEST = 0.5  # In a large scene, no view shows a typical deviation in fewer pixels. That would spoil the near views.
_LEAST_RANGE = 3.0  # The farthest view of a place is at least this many times as far as the nearest.
_PLACES = 4096
_NEIGHBOURS = 16  # The Gaussians that give a place its typical size.


class RandomViews:
    """Each looks at a random Gaussian, from between where it is a few pixels wide and where all the splat is in view.

    So they follow the splat's own resolution, and they enter a room as readily as they circle an object.
    """

    def __init__(self, gaussians: Gaussians[np.ndarray], radius: float | None = None) -> None:
        """`radius` is that of the whole splat, if these Gaussians are only a piece of it."""
        from scipy.spatial import KDTree

        some = gaussians.map(lambda array: extent.sample(array, _PLACES))
        some = some[~extent.is_sky(some)]
        own_radius = extent.bounding_sphere(some.means)[1]
        around = KDTree(some.means).query(some.means, range(1, 1 + min(_NEIGHBOURS, len(some))))[1]
        sizes = np.exp(np.median(some.log_scales.max(axis=1)[around], axis=1), dtype=np.float64)
        weights = np.sqrt(opacities(some.logit_opacities.clip(-30)), dtype=np.float64)
        self._places = some.means + some.origin
        self._shares = weights / weights.sum()
        self._width = 3 * own_radius
        self._farthest = min(_FARTHEST * (radius or own_radius), _FOCAL * extent.typical_size(some) / _SMALLEST)
        self._nearest = np.minimum(_FOCAL * sizes / _NEAREST, self._farthest / _LEAST_RANGE)

    def camera(self, *seed: int) -> Camera:
        """The view of that number. From far away a piece is small, and so is its picture."""
        random = np.random.default_rng(seed)
        index = random.choice(len(self._places), p=self._shares)
        distance = np.exp(random.uniform(np.log(self._nearest[index]), np.log(self._farthest)))
        direction, up = random.normal(size=(2, 3))
        place = self._places[index]
        eye = place + distance * direction / np.linalg.norm(direction)
        side = int(np.clip(_FOCAL * self._width / distance, 64, _SIDE))
        return Camera.looking_at(eye, place, up, _FOCAL, side, side)

    def cameras(self, count: int, *seed: int) -> list[Camera]:
        return [self.camera(*seed, number) for number in range(count)]


@torch.no_grad()
def over_black_and_white(gaussians: Gaussians[Tensor], camera: Camera) -> Float[Tensor, "2 h w 3"]:
    found = render(gaussians, camera)
    return torch.stack([found.image, found.image + 1 - found.alpha[..., None]]).clamp_(0, 1)


class Reference:
    """A splat's pictures from some cameras, over black and over white."""

    def __init__(self, gaussians: Gaussians[Tensor], cameras: Sequence[Camera]) -> None:
        self._views = [(camera, over_black_and_white(gaussians, camera)) for camera in cameras]

    def error(self, other: Gaussians[Tensor]) -> float:
        """The mean squared difference of another splat's pictures."""
        errors = [over_black_and_white(other, camera).sub_(truth).square_().mean() for camera, truth in self._views]
        return float(torch.stack(errors).mean())
