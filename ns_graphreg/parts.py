"""An input: a splat, and its renders from the cameras where it is known to look right."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch.nn.functional as F
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor

from ns_graphreg.rgbd import Rgbd
from ns_graphreg.thresholds import ViewOptions
from ns_splat.files.cache import Arrays, cached
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere, sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import shown_weights
from ns_splat.scene.similarity import Similarity, Vectors
from ns_splat.scene.subsample import subsampled
from ns_splat.scene.view_selection import select_views
from ns_splat.scene.viewing import evenly_spaced

_DISTANT = 4.0  # times the median depth of a view


@dataclass(frozen=True, eq=False)
class Part:
    gaussians: Gaussians[Tensor]
    photos: Sequence[Photo] = ()
    """The photos that it was trained on, if it brings them."""
    held_out: Sequence[Photo] = ()
    """Photos that serve only for scores."""
    options: ViewOptions = field(default_factory=ViewOptions)
    given_cameras: Sequence[Camera] = ()
    """Where to render it from, if it has no photos and that is known."""
    _shrunk: dict[tuple[int, int], Rgbd] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def cameras(self) -> list[Camera]:
        """The cameras of its photos, or else chosen ones, best first."""
        if known := [photo.camera for photo in self.photos] or list(self.given_cameras):
            return known
        rows = cached("views", self.gaussians, self._select_views, self.options)
        poses = map(Similarity.from_matrix, rows["poses"])
        lenses = zip(poses, rows["lenses"].tolist(), rows["sizes"].tolist(), strict=True)
        return [Camera(pose, *lens, *size) for pose, lens, size in lenses]

    @cached_property
    def key(self) -> list[object]:
        """All that its registration depends on, for the cache."""
        cameras = [
            [*one.camera_from_world.matrix.flat, one.fx, one.fy, one.cx, one.cy, one.width, one.height]
            for one in self.cameras
        ]
        return [self.gaussians, np.array(cameras), [photo.rgb for photo in self.photos], self.options]

    @cached_property
    def views(self) -> list[Rgbd]:
        """The renders that registration works with."""
        count = self.options.rendered
        cameras = evenly_spaced(self.cameras, count) if self.photos else self.cameras[:count]
        return [Rgbd.of(self.gaussians, camera.within(self.options.pixels)) for camera in cameras]

    def view(self, index: int, factor: int) -> Rgbd:
        """One of `views`, `factor` times smaller along each side."""
        if (index, factor) not in self._shrunk:
            self._shrunk[index, factor] = self.views[index].shrunk(factor)
        return self._shrunk[index, factor]

    @property
    def small_views(self) -> list[Rgbd]:
        return [self.view(index, 4) for index in range(len(self.views))]

    @cached_property
    def _textured_views(self) -> list[Rgbd]:
        """Small views, solid only where they have detail. Training cannot tell the depth of a plain wall or a sky."""
        textured = []
        for view in self.small_views:
            grey = view.rgb.mean(dim=2)[None]
            detail = (grey - F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False)).abs()
            detail = F.avg_pool2d(detail, 3, 1, 1)[0]
            textured.append(replace(view, solid=view.solid & (detail >= detail[view.solid].nanmedian())))
        return textured

    @cached_property
    def surface(self) -> Float[np.ndarray, "views points 3"]:
        """The world points behind a grid of 12 by 12 pixels of each view, with NaN where it has no detail."""
        grid = (np.indices((12, 12)).reshape(2, -1).T + 0.5) / 12
        points = [view.points(grid * [view.camera.width, view.camera.height]) for view in self._textured_views]
        return np.reshape(points, (-1, len(grid), 3))

    def seen_by(self, camera: Camera) -> Vectors:
        """A few hundred points of its surface that a camera sees, without the sky."""
        view = Rgbd.of(self.subsample, camera.within(400))
        pixels = np.argwhere(view.solid.numpy(force=True))[:, ::-1].astype(float) + 0.5
        depths = view.depths(pixels)
        return view.points(pixels[depths < _DISTANT * np.median(depths)] if len(pixels) else pixels)

    def depth_gaps(self, points: Vectors) -> Float[np.ndarray, "views n"]:
        """How far each view sees past each world point, as a log ratio of depths, with NaN where it does not say."""
        gaps = np.full((len(self.views), len(points)), np.nan, np.float32)
        for row, view in zip(gaps, self._textured_views, strict=True):
            pixels, depths = view.camera.project(points)
            x, y = pixels.T
            inside = (depths > 0) & (x >= 0) & (y >= 0) & (x < view.camera.width) & (y < view.camera.height)
            row[inside] = np.log(view.depths(pixels[inside]) / depths[inside])
        return gaps

    @cached_property
    def observed(self) -> Gaussians[Tensor]:
        """The Gaussians that its photos show, or all if it has none. The others are hidden, or were guessed."""
        if not self.photos:
            return self.gaussians
        weights = shown_weights(self.gaussians, evenly_spaced(self.cameras, self.options.chosen))
        return self.gaussians[weights > self.options.min_weight]

    @cached_property
    def subsample(self) -> Gaussians[Tensor]:
        """A bounded number of the observed Gaussians, for small renders."""
        return subsampled(self.observed)

    @cached_property
    def centres(self) -> KDTree:
        """The world positions of some observed Gaussians, for ICP."""
        return KDTree(sample(self.observed.means, 40_000).numpy(force=True) + self.observed.origin)

    @cached_property
    def probes(self) -> Vectors:
        """A few of its Gaussians' centres, without the far ones. Distances between poses are measured at these."""
        points = sample(self.gaussians.numpy().means, 2000) + self.gaussians.origin
        centre, radius = bounding_sphere(points)
        return points[np.linalg.norm(points - centre, axis=1) <= radius]

    @cached_property
    def size(self) -> float:
        """The diameter of the ball that holds nine in ten of its Gaussians."""
        return 2 * bounding_sphere(self.gaussians.numpy().means)[1]

    def _select_views(self) -> Arrays:
        cameras = select_views(self.gaussians, self.options.chosen)
        return {
            "poses": np.array([camera.camera_from_world.matrix for camera in cameras]),
            "lenses": np.array([[camera.fx, camera.fy, camera.cx, camera.cy] for camera in cameras]),
            "sizes": np.array([[camera.width, camera.height] for camera in cameras]),
        }
