"""Objects as points on their surface."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ns_splat.scene.similarity import Vectors

Rows = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class PointCloud:
    rows: Rows
    points: Vectors
    """Centres of the Gaussians that show most, in random order, so that any first few are a sample."""

    @staticmethod
    def of(rows: Rows, means: Vectors, weights: NDArray[np.float32]) -> PointCloud:
        """The rows, less the outliers that a mask picks up far behind its object. `weights` say how much each shows."""
        chances = np.sqrt(weights[rows]) + 1e-9
        order = np.argsort(np.random.default_rng(0).exponential(size=len(rows)) / chances)
        shown = order[: min(1500, 2 * len(rows) // 3)]
        distances = np.linalg.norm(means[rows] - np.median(means[rows[shown]], axis=0), axis=1)
        near = distances <= 2.6 * np.median(distances[shown])  # A rod's ends are at twice the median.
        return PointCloud(rows[near], means[rows[shown[near[shown]]]])

    @cached_property
    def centre(self) -> Vectors:
        return self.points.mean(axis=0)

    @cached_property
    def radius(self) -> float:
        """The root mean square distance from the centre."""
        return float(np.linalg.norm(self.extents))

    @cached_property
    def extents(self) -> Vectors:
        """Standard deviations along the `axes`."""
        return ((self.points - self.centre) @ self.axes).std(axis=0)

    @cached_property
    def axes(self) -> Vectors:
        """A rotation whose columns are the principal axes, shortest first."""
        axes = np.linalg.eigh(np.cov(self.points.T))[1]
        return axes * np.linalg.det(axes)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points)

    @cached_property
    def tolerance(self) -> float:
        """How far from these points the surface may lie."""
        spacing = np.median(self.tree.query(self.points[:200], [3])[0])
        return float(max(0.06 * self.radius, spacing))

    @cached_property
    def fpfh(self) -> tuple[Vectors, Vectors]:
        """A voxel subsample of the points, centred and of radius 1, and its Fast Point Feature Histograms."""
        import open3d

        points = open3d.utility.Vector3dVector((self.points - self.centre) / self.radius)
        cloud = open3d.geometry.PointCloud(points).voxel_down_sample(0.14)
        cloud.estimate_normals(open3d.geometry.KDTreeSearchParamHybrid(0.35, 30))
        cloud.orient_normals_towards_camera_location(np.zeros(3))
        around = open3d.geometry.KDTreeSearchParamHybrid(0.7, 80)
        features = open3d.pipelines.registration.compute_fpfh_feature(cloud, around)  # type: ignore[call-arg]
        return np.array(cloud.points), np.array(features.data).T
