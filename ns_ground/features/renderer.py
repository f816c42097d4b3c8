"""Renders of the reference from cameras that it was not trained for, in colour or at the resolution of patches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

import shared_cuda
from ns_ground.options import FeatureOptions
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import parameters_of, view_of
from ns_splat.scene.similarity import Vectors
from ns_splat.scene.viewing import viewing_distance

_SUPERSAMPLING = 2  # Features are rendered at this many pixels to a patch's side.


class Renderer:
    """Draws a splat without what is very near to the camera."""

    def __init__(self, gaussians: Gaussians[Tensor], options: FeatureOptions) -> None:
        self.gaussians = gaussians
        self.options = options
        self._points = sample(gaussians.means, 2000).numpy(force=True) + gaussians.origin  # Copied to the host once.

    def distance(self, cameras: Sequence[Camera]) -> float:
        """How far from the cameras the part of the splat is that they see."""
        return viewing_distance(self._points, cameras)

    def clear_view(self, camera: Camera) -> shared_cuda.View:
        return replace(view_of(self.gaussians, camera), near=self.options.near * self.distance([camera]))

    @torch.no_grad()
    def rgbd(self, camera: Camera) -> tuple[Float[Tensor, "h w 3"], NDArray[np.float32]]:
        """Colours, and depths that are NaN where there is no surface."""
        drawn = shared_cuda.rasterise(parameters_of(self.gaussians), self.clear_view(camera), with_depth=True)
        assert drawn.depth is not None
        return drawn.image, drawn.depth.where(drawn.alpha > self.options.solid_alpha, torch.nan).numpy(force=True)

    def patch_view(self, camera: Camera, grid: Float[Tensor, "rows columns c"]) -> shared_cuda.View:
        """The view that covers a grid of patches. It is antialiased, or Gaussians would swell to its large pixels."""
        coarse = camera.resized(_SUPERSAMPLING * grid.shape[1], _SUPERSAMPLING * grid.shape[0])
        return replace(self.clear_view(coarse), antialiased=True)

    def patches(self, view: shared_cuda.View, features: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each patch's features, or without any its colour, and its depth, which is NaN where nothing is drawn."""
        drawn = shared_cuda.rasterise(parameters_of(self.gaussians), view, features=features, with_depth=True)
        assert drawn.depth is not None
        alpha = _per_patch(drawn.alpha[..., None])
        depths = (_per_patch((drawn.depth * drawn.alpha)[..., None]) / alpha).where(alpha > 0.05, torch.nan)
        # Antialiasing thins a surface, the more the further away it is. Dividing by alpha undoes that.
        return _per_patch(drawn.image) / alpha.clamp(min=self.options.thin_alpha), depths[..., 0].detach()

    def lift(self, camera: Camera, grid: Float[Tensor, "rows columns c"]) -> Float[Tensor, "n c"]:
        """Sums a grid of patches onto the Gaussians, by their blend weights."""
        values = grid.repeat_interleave(_SUPERSAMPLING, dim=0).repeat_interleave(_SUPERSAMPLING, dim=1)
        return shared_cuda.lift(parameters_of(self.gaussians), self.patch_view(camera, grid), values)


def _per_patch(image: Float[Tensor, "h w c"]) -> Float[Tensor, "rows columns c"]:
    return F.avg_pool2d(image.permute(2, 0, 1), _SUPERSAMPLING).permute(1, 2, 0)


def unproject(camera: Camera, depths: NDArray[np.float32], pixels: Vectors) -> Vectors:
    """The world points (n, 3) behind pixel positions (n, 2). `depths` covers the picture at any resolution."""
    size = np.array(depths.shape[::-1])
    columns, rows = (pixels / [camera.width, camera.height] * size).astype(int).clip(0, size - 1).T
    return camera.camera_from_world.inverse().apply(camera.rays(pixels) * depths[rows, columns, None])


def cell_centres(camera: Camera, rows: int, columns: int) -> Vectors:
    """The pixel positions (rows * columns, 2) of a grid that covers the picture, row by row."""
    x, y = np.meshgrid((np.arange(columns) + 0.5) / columns, (np.arange(rows) + 0.5) / rows)
    return np.column_stack([x.ravel() * camera.width, y.ravel() * camera.height])
