"""Patches of surface as nodes, described by FPFH and colour, for splats whose renders have too little in common.

FPFH has a fixed radius and the scale is unknown, so patches are taken at a ladder of sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ns_graphreg.nodes import Nodes
from ns_graphreg.parts import Sight
from ns_splat.scene.extent import bounding_sphere

LADDER = 2**-0.5
_COARSEST, _RUNGS = 1 / 6, 8  # voxels, in radii of the surface
_MOST = 6000  # patches of one size
_RADIUS = 5  # voxels
_SHELLS = (1.5, 3.0, 5.0)
_COLOUR, _CONTRAST = 0.6, 0.6  # The weights of a patch's log colour, and of its differences.
_CHANNELS = 33 + 3 * (len(_SHELLS) + 1)


def find_shapes(sights: Sequence[Sight]) -> Nodes:
    """From small sights."""
    from open3d import geometry, utility

    points, outwards, colours = np.concatenate([np.empty((3, 0, 3)), *map(_surface, sights)], axis=1)
    groups = [Nodes.none(_CHANNELS)]
    if len(points):
        centre, radius = bounding_sphere(points)
        cloud = geometry.PointCloud(utility.Vector3dVector((points - centre) / radius))
        cloud.normals, cloud.colors = utility.Vector3dVector(outwards), utility.Vector3dVector(colours)
        cloud = cloud.select_by_index(np.flatnonzero(np.linalg.norm(points - centre, axis=1) < 2 * radius).tolist())
        for voxel in _COARSEST * LADDER ** np.arange(_RUNGS):
            thinned = cloud.voxel_down_sample(voxel)
            if len(thinned.points) > _MOST:
                break
            normals, descriptors = _described(thinned, voxel)
            sizes = np.full(len(normals), voxel * radius)
            directions = np.stack([np.zeros_like(normals), normals], axis=1)
            groups.append(
                Nodes(np.array(thinned.points) * radius + centre, sizes, 0.7 * sizes, directions, descriptors)
            )
    return Nodes.joined(groups)


def _surface(sight: Sight) -> NDArray[np.float64]:
    """Points, directions to the camera and colours. Not at outlines, where depth is a blend."""
    depth = np.log(sight.depth.numpy(force=True).clip(min=1e-30))
    smooth = np.hypot(*np.gradient(depth)) * sight.camera.fx < 3 if min(depth.shape) > 1 else False
    kept = sight.solid.numpy(force=True) & smooth
    points = sight.points(np.argwhere(kept)[:, ::-1].astype(float) + 0.5)
    outwards = sight.camera.centre - points
    return np.stack([points, outwards / np.linalg.norm(outwards, axis=1)[:, None], sight.rgb.numpy(force=True)[kept]])


def _described(cloud: Any, voxel: float) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    from open3d import geometry, pipelines

    cloud.estimate_normals(geometry.KDTreeSearchParamHybrid(2 * voxel, 30))  # They keep facing the cameras.
    shape = pipelines.registration.compute_fpfh_feature(cloud, geometry.KDTreeSearchParamHybrid(_RADIUS * voxel, 100))
    colours, tree = np.log(np.array(cloud.colors) + 0.05), KDTree(np.array(cloud.points) / voxel)
    pairs = tree.sparse_distance_matrix(tree, _SHELLS[-1], output_type="coo_matrix")
    distances, means = pairs.data, []
    for shell in _SHELLS:
        pairs.data = np.exp(-2 * (distances / shell) ** 2)
        means.append(pairs @ colours / np.asarray(pairs.sum(axis=1)))
    variation = np.sqrt((pairs @ colours**2 / np.asarray(pairs.sum(axis=1)) - means[-1] ** 2).clip(min=0))
    hue = means[0] - 0.3 * means[0].mean(axis=1, keepdims=True)
    colour = [_COLOUR * hue, *(_CONTRAST * np.diff(means, axis=0)), 2 * _CONTRAST * variation]
    return np.array(cloud.normals), np.hstack([np.sqrt(shape.data.T / 600), *colour]).astype(np.float32)
