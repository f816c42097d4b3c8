"""A splat's colour and depth through one camera."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import parameters_of, view_of
from ns_splat.scene.similarity import Vectors
from shared_cuda.blending import blend
from shared_cuda.projection import DEPTH, project


@dataclass(frozen=True, eq=False)
class Rgbd:
    camera: Camera
    rgb: Float[Tensor, "h w 3"]
    """Divided by alpha, so that a thinned surface has the colour of a dense one."""
    depth: Float[Tensor, "h w"]
    """Blended as a logarithm. Walls are never quite opaque, and a plain mean would be pulled far back by the sky."""
    solid: Bool[Tensor, "h w"]
    """Where alpha is above a half."""

    @staticmethod
    @torch.no_grad()
    def of(gaussians: Gaussians[Tensor], camera: Camera) -> Rgbd:
        footprints, colours = project(parameters_of(gaussians), view_of(gaussians, camera))
        assert colours is not None
        layers = torch.cat([colours, footprints[:, DEPTH, None].clamp_min(1e-30).log()], dim=1)
        image, alpha = blend(footprints, layers, camera.width, camera.height)
        rgb = (image[..., :3] / alpha.clamp_min(0.5)[..., None]).clamp_(0, 1)
        depth = (image[..., 3] / alpha.clamp_min(1e-10)).exp_() * (alpha > 0)
        return Rgbd(camera, rgb, depth, alpha > 0.5)

    def depths(self, pixels: Vectors) -> np.ndarray:
        """The depths at pixel positions (n, 2), with NaN where nothing is solid."""
        columns, rows = pixels.astype(int).clip(0, [self.camera.width - 1, self.camera.height - 1]).T
        return self._depth_map[rows, columns]

    def points(self, pixels: Vectors) -> Vectors:
        """The world points that are seen at pixel positions (n, 2)."""
        return self.camera.camera_from_world.inverse().apply(self.camera.rays(pixels) * self.depths(pixels)[:, None])

    @cached_property
    def _depth_map(self) -> np.ndarray:
        return torch.where(self.solid, self.depth, torch.nan).numpy(force=True)

    def shrunk(self, factor: int) -> Rgbd:
        """The same view with `factor` times fewer pixels along each side."""
        factor = min(factor, self.camera.width, self.camera.height)
        width, height = self.camera.width // factor, self.camera.height // factor
        camera = replace(self.camera, width=width * factor, height=height * factor).resized(width, height)

        def mean(layers: Tensor) -> Tensor:
            """Sums of slices are several times faster than `avg_pool2d`."""
            rows = reduce(torch.add, (layers[at : height * factor : factor] for at in range(factor)))
            return reduce(torch.add, (rows[:, at : width * factor : factor] for at in range(factor))) / factor**2

        solid = mean(self.solid.float())
        return Rgbd(camera, mean(self.rgb), mean(self.depth * self.solid) / solid.clamp_min(1e-6), solid > 0.5)
