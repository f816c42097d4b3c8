"""An input: a splat, and what it looks like from where it is known to look right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from torch import Tensor

from ns_splat.files.cache import cached
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere, sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import parameters_of, shown_weights, view_of
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.stand_ins import VIEWS
from ns_splat.scene.subsample import subsampled
from ns_splat.scene.view_selection import select_views
from ns_splat.scene.viewing import evenly_spaced
from shared_cuda.blending import blend
from shared_cuda.projection import DEPTH, project

SIGHTS = 40
_CENTRES = 40_000
_PIXELS = 250_000
_GRID = 12
_SOLID = 0.5
_SEEN = 0.05  # pixels of blend weight


@dataclass(frozen=True, eq=False)
class Sight:
    """A splat through a camera."""

    camera: Camera
    rgb: Float[Tensor, "h w 3"]
    """Divided by alpha, so that a thinned surface has the colour of a dense one."""
    depth: Float[Tensor, "h w"]
    """Blended as a logarithm. Walls are never quite opaque, and a plain mean would be pulled far back by the sky."""
    solid: Bool[Tensor, "h w"]

    @staticmethod
    @torch.no_grad()
    def of(gaussians: Gaussians[Tensor], camera: Camera) -> Sight:
        footprints, colours = project(parameters_of(gaussians), view_of(gaussians, camera))
        assert colours is not None
        layers = torch.cat([colours, footprints[:, DEPTH, None].clamp_min(1e-30).log()], dim=1)
        image, alpha = blend(footprints, layers, camera.width, camera.height)
        rgb = (image[..., :3] / alpha.clamp_min(_SOLID)[..., None]).clamp_(0, 1)
        depth = (image[..., 3] / alpha.clamp_min(1e-10)).exp_() * (alpha > 0)
        return Sight(camera, rgb, depth, alpha > _SOLID)

    def depths(self, pixels: NDArray[np.float64]) -> NDArray[np.float32]:
        """At pixel positions (n, 2). NaN where nothing solid is."""
        columns, rows = pixels.astype(int).clip(0, [self.camera.width - 1, self.camera.height - 1]).T
        return self._depth_map[rows, columns]

    def points(self, pixels: NDArray[np.float64]) -> NDArray[np.float64]:
        """The world points at those depths."""
        return self.camera.camera_from_world.inverse().apply(self.camera.rays(pixels) * self.depths(pixels)[:, None])

    @cached_property
    def _depth_map(self) -> NDArray[np.float32]:
        return torch.where(self.solid, self.depth, torch.nan).numpy(force=True)

    def shrunk(self, factor: int) -> Sight:
        factor = min(factor, self.camera.width, self.camera.height)
        width, height = self.camera.width // factor, self.camera.height // factor
        camera = replace(self.camera, width=width * factor, height=height * factor).resized(width, height)

        def mean(layers: Tensor) -> Tensor:
            """Sums of slices are several times faster than `avg_pool2d`."""
            rows = reduce(torch.add, (layers[at : height * factor : factor] for at in range(factor)))
            return reduce(torch.add, (rows[:, at : width * factor : factor] for at in range(factor))) / factor**2

        solid = mean(self.solid.float())
        return Sight(camera, mean(self.rgb), mean(self.depth * self.solid) / solid.clamp_min(1e-6), solid > 0.5)


@dataclass(frozen=True, eq=False)
class Part:
    gaussians: Gaussians[Tensor]
    photos: Sequence[Photo] = ()
    """Those that it was trained on, if it brings them."""
    held_out: Sequence[Photo] = ()
    """For scores alone."""
    _shrunk: dict[tuple[int, int], Sight] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def cameras(self) -> list[Camera]:
        """Its photos', or else chosen ones, best first."""
        if self.photos:
            return [photo.camera for photo in self.photos]
        rows = cached("survey-2", [self.gaussians, VIEWS], self._survey)
        poses = map(Similarity.from_matrix, rows["poses"])
        lenses = zip(poses, rows["lenses"].tolist(), rows["sizes"].tolist(), strict=True)
        return [Camera(pose, *lens, *size) for pose, lens, size in lenses]

    @cached_property
    def sights(self) -> list[Sight]:
        cameras = evenly_spaced(self.cameras, SIGHTS) if self.photos else self.cameras[:SIGHTS]
        return [Sight.of(self.gaussians, camera.within(_PIXELS)) for camera in cameras]

    def sight(self, index: int, factor: int) -> Sight:
        """One of `sights`, that many times smaller along each side."""
        if (index, factor) not in self._shrunk:
            self._shrunk[index, factor] = self.sights[index].shrunk(factor)
        return self._shrunk[index, factor]

    @property
    def small_sights(self) -> list[Sight]:
        return [self.sight(index, 4) for index in range(len(self.sights))]

    @cached_property
    def _sure(self) -> list[Sight]:
        """Small sights, solid only where they have detail. Training cannot tell the depth of a plain wall or a sky."""
        sure = []
        for sight in self.small_sights:
            grey = sight.rgb.mean(dim=2)[None]
            detail = (grey - F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False)).abs()
            detail = F.avg_pool2d(detail, 3, 1, 1)[0]
            sure.append(replace(sight, solid=sight.solid & (detail >= detail[sight.solid].nanmedian())))
        return sure

    @cached_property
    def surface(self) -> Float[np.ndarray, "sights points 3"]:
        """World points behind a grid of each sight's pixels. NaN where it is not sure of them."""
        grid = (np.indices((_GRID, _GRID)).reshape(2, -1).T + 0.5) / _GRID
        points = [sight.points(grid * [sight.camera.width, sight.camera.height]) for sight in self._sure]
        return np.reshape(points, (-1, len(grid), 3))

    def depth_gaps(self, points: NDArray[np.float64]) -> Float[np.ndarray, "sights n"]:
        """How far each sight sees past each world point, as a log ratio of depths. NaN where it does not say."""
        gaps = np.full((len(self.sights), len(points)), np.nan, np.float32)
        for row, sight in zip(gaps, self._sure, strict=True):
            pixels, depths = sight.camera.project(points)
            x, y = pixels.T
            inside = (depths > 0) & (x >= 0) & (y >= 0) & (x < sight.camera.width) & (y < sight.camera.height)
            row[inside] = np.log(sight.depths(pixels[inside]) / depths[inside])
        return gaps

    @cached_property
    def known(self) -> Gaussians[Tensor]:
        """Without what its photos, if it has any, do not show: that is hidden, or was guessed."""
        if not self.photos:
            return self.gaussians
        return self.gaussians[shown_weights(self.gaussians, evenly_spaced(self.cameras, VIEWS)) > _SEEN]

    @cached_property
    def sketch(self) -> Gaussians[Tensor]:
        """Of what is known."""
        return subsampled(self.known)

    @cached_property
    def centres(self) -> NDArray[np.float64]:
        """Of some known Gaussians, in the world."""
        return sample(self.known.means, _CENTRES).numpy(force=True) + self.known.origin

    @cached_property
    def probes(self) -> NDArray[np.float64]:
        """A few of its Gaussians' centres, without the far ones."""
        points = sample(self.gaussians.numpy().means, 2000) + self.gaussians.origin
        centre, radius = bounding_sphere(points)
        return points[np.linalg.norm(points - centre, axis=1) <= radius]

    @cached_property
    def size(self) -> float:
        """The diameter of the ball that holds nine in ten of its Gaussians."""
        return 2 * bounding_sphere(self.gaussians.numpy().means)[1]

    def _survey(self) -> dict[str, np.ndarray]:
        cameras = select_views(self.gaussians, VIEWS)
        return {
            "poses": np.array([camera.camera_from_world.matrix for camera in cameras]),
            "lenses": np.array([[camera.fx, camera.fy, camera.cx, camera.cy] for camera in cameras]),
            "sizes": np.array([[camera.width, camera.height] for camera in cameras]),
        }
