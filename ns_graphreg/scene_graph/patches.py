"""Patches of surface as nodes, described by FPFH and colour, for splats whose renders have too little in common.

FPFH has a fixed radius and the scale is unknown, so patches are taken at a ladder of sizes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ns_graphreg.rgbd import Rgbd
from ns_graphreg.scene_graph.nodes import Nodes
from ns_graphreg.thresholds import GraphOptions
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.similarity import Vectors

LADDER = 2**-0.5
_SHELLS = (1.5, 3.0, 5.0)  # The radii, in voxels, within which colour is averaged. FPFH has the last.
_CHANNELS = 33 + 3 * (len(_SHELLS) + 1)


def find_patches(views: Sequence[Rgbd], options: GraphOptions) -> Nodes:
    from open3d import geometry, utility

    points, outwards, colours = np.concatenate([np.empty((3, 0, 3)), *map(_surface, views)], axis=1)
    groups = [Nodes.none(_CHANNELS)]
    if len(points):
        centre, radius = bounding_sphere(points)
        cloud = geometry.PointCloud(utility.Vector3dVector((points - centre) / radius))
        cloud.normals = utility.Vector3dVector(outwards)
        cloud.colors = utility.Vector3dVector(colours)
        cloud = cloud.select_by_index(np.flatnonzero(np.linalg.norm(points - centre, axis=1) < 2 * radius).tolist())
        for voxel in options.coarsest_patch * LADDER ** np.arange(8):
            thinned = cloud.voxel_down_sample(voxel)
            if len(thinned.points) > options.max_patches:
                break
            normals, descriptors = _described(thinned, voxel, options.patch_colour)
            sizes = np.full(len(normals), voxel * radius)
            directions = np.stack([np.zeros_like(normals), normals], axis=1)
            positions = np.array(thinned.points) * radius + centre
            groups.append(Nodes(positions, sizes, 0.7 * sizes, directions, descriptors))
    return Nodes.joined(groups)


def _surface(view: Rgbd) -> Vectors:
    """Points, directions to the camera and colours. Not at outlines, where depth is a blend."""
    depth = np.log(view.depth.numpy(force=True).clip(min=1e-30))
    smooth = np.hypot(*np.gradient(depth)) * view.camera.fx < 3 if min(depth.shape) > 1 else False
    kept = view.solid.numpy(force=True) & smooth
    points = view.points(np.argwhere(kept)[:, ::-1].astype(float) + 0.5)
    outwards = view.camera.centre - points
    return np.stack([points, outwards / np.linalg.norm(outwards, axis=1)[:, None], view.rgb.numpy(force=True)[kept]])


def _described(cloud: Any, voxel: float, colour_weight: float) -> tuple[Vectors, NDArray[np.float32]]:
    from open3d import geometry, pipelines

    cloud.estimate_normals(geometry.KDTreeSearchParamHybrid(2 * voxel, 30))  # They keep facing the cameras.
    around = geometry.KDTreeSearchParamHybrid(_SHELLS[-1] * voxel, 100)
    shape = pipelines.registration.compute_fpfh_feature(cloud, around)
    colours = np.log(np.array(cloud.colors) + 0.05)
    tree = KDTree(np.array(cloud.points) / voxel)
    pairs = tree.sparse_distance_matrix(tree, _SHELLS[-1], output_type="coo_matrix")
    distances = pairs.data
    means = []
    for shell in _SHELLS:
        pairs.data = np.exp(-2 * (distances / shell) ** 2)
        means.append(pairs @ colours / np.asarray(pairs.sum(axis=1)))
    variation = np.sqrt((pairs @ colours**2 / np.asarray(pairs.sum(axis=1)) - means[-1] ** 2).clip(min=0))
    hue = means[0] - 0.3 * means[0].mean(axis=1, keepdims=True)
    colour = colour_weight * np.hstack([hue, *np.diff(means, axis=0), 2 * variation])
    return np.array(cloud.normals), np.hstack([np.sqrt(shape.data.T / 600), colour]).astype(np.float32)
