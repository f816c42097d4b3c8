"""A first guess of the subject, from a draft's depths alone: what is left near the focus without what it stands on.

SAM cannot be asked for this. From a point it gives a blossom, a plank or a stripe, and seldom a whole object.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from ns_splat.cutout.focus import distance_to
from ns_splat.cutout.options import SearchOptions
from ns_splat.cutout.voting import vote
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render, unprojected, view_of
from ns_splat.scene.viewing import evenly_spaced
from shared_cuda import nearest

_SCORED_VOXELS = 4000
_NEIGHBOURS = 40  # The voxels that a trial plane is fitted to.
_REFITS = 3
_NEARNESS = 0.25  # A voxel's weight falls with its distance from the focus, as a Gaussian of this deviation.


@dataclass(frozen=True, eq=False)
class Surfaces:
    """The voxels around the focus that several views show. The focus is zero, and the cameras are about 1 from it."""

    centres: NDArray[np.float64]
    cells: NDArray[np.int64]
    """(n, 3): the voxels' places on their grid."""
    maps: list[NDArray[np.intp]]
    """For each view, the voxel behind each pixel, or -1."""

    @staticmethod
    def of(
        draft: Gaussians[Tensor], cameras: Sequence[Camera], focus: NDArray[np.float64], options: SearchOptions
    ) -> Surfaces:
        distance = distance_to(focus, cameras)
        side = 2 * int(np.ceil(1 / options.voxel))
        keys = []
        points = []
        for camera in cameras:
            rendering = render(draft, camera, with_depth=True)
            assert rendering.depth is not None
            local = unprojected(view_of(draft, camera), rendering.depth).flatten(1).T.numpy(force=True)
            points.append((local + draft.origin - focus) / distance)
            near = (np.linalg.norm(points[-1], axis=1) < 1) & (rendering.alpha > 0.5).flatten().numpy(force=True)
            cells = np.floor(points[-1] / options.voxel).astype(int) + side // 2
            keys.append(np.where(near, np.ravel_multi_index(cells.T, [side] * 3, mode="clip"), -1))
        # A pixel on an outline mixes two depths, and lies where no other view has a surface.
        found, views = np.unique(np.concatenate([np.unique(each) for each in keys]), return_counts=True)
        found = found[(views >= options.min_views) & (found >= 0)]
        every = np.concatenate(keys)
        voxels = np.where(np.isin(every, found), np.searchsorted(found, every), -1)
        sums = np.column_stack([np.bincount(voxels + 1, axis)[1:] for axis in np.concatenate(points).T])
        parts = np.split(voxels, np.cumsum([len(each) for each in keys])[:-1])
        maps = [part.reshape(camera.height, camera.width) for part, camera in zip(parts, cameras, strict=True)]
        cells = np.column_stack(np.unravel_index(found, [side] * 3))
        return Surfaces(sums / np.bincount(voxels + 1)[1:, None], cells, maps)

    def masks(self, chosen: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
        """The pixels of each view that show the chosen voxels."""
        return [np.append(chosen, False)[voxels] for voxels in self.maps]


@dataclass(frozen=True, eq=False)
class Guess:
    """The subject, roughly: its masks in some views, and points (n, 3) on its surface."""

    cameras: Sequence[Camera]
    masks: Sequence[NDArray[np.bool_]]
    points: NDArray[np.float64]

    def chosen(self, draft: Gaussians[Tensor]) -> Bool[Tensor, " n"]:
        """The Gaussians that show mostly inside the masks."""
        return vote(draft, self.cameras, [torch.from_numpy(mask) for mask in self.masks]) > 0.5

    def near(self, draft: Gaussians[Tensor], reach: float) -> Bool[Tensor, " n"]:
        """The Gaussians within that share of the cameras' distance from the surface."""
        distances = nearest(draft.means.new_tensor(self.points - draft.origin), draft.means, 1)[0][:, 0]
        return distances < reach * distance_to(self.points.mean(axis=0), self.cameras)


def search(
    draft: Gaussians[Tensor], cameras: Sequence[Camera], focus: NDArray[np.float64], options: SearchOptions
) -> Guess | None:
    """The subject, or None if nothing stands free at the focus.

    Floors, walls and table tops are taken away one by one, until what hangs together at the focus fits in the photos.
    """
    cameras = [camera.within(options.pixels) for camera in evenly_spaced(cameras, options.views)]
    distance = distance_to(focus, cameras)
    surfaces = Surfaces.of(draft, cameras, focus, options)
    camera_centres = (np.stack([camera.centre for camera in cameras]) - focus) / distance
    chosen = np.ones(len(surfaces.centres), bool)
    for _ in range(options.max_supports + 1):
        chosen = _at_focus(surfaces, chosen, options)
        masks = surfaces.masks(chosen)
        if np.mean([_is_whole(mask, options) for mask in masks]) >= options.min_whole:
            points = surfaces.centres[chosen]
            beside = np.maximum(points.min(axis=0), -points.max(axis=0)).clip(min=0)
            at_focus = np.linalg.norm(beside) < options.max_miss
            return Guess(cameras, masks, focus + distance * points) if at_focus else None
        plane = supporting_plane(surfaces.centres[chosen], camera_centres, options)
        if plane is None:
            break
        chosen &= surfaces.centres @ plane[:3] + plane[3] > options.clearance
    return None


def _at_focus(surfaces: Surfaces, chosen: NDArray[np.bool_], options: SearchOptions) -> NDArray[np.bool_]:
    """Of the chosen voxels, the connected set with the most weight near the focus, and any that has nearly as much."""
    if not chosen.any():
        return chosen
    cells = surfaces.cells[chosen]
    links = KDTree(cells).query_pairs(1, np.inf, output_type="ndarray").astype(np.int32)
    graph = coo_array((np.ones(len(links)), tuple(links.T)), (len(cells), len(cells)))
    clusters = connected_components(graph, directed=False)[1]
    weights = np.bincount(clusters, np.exp(-np.square(surfaces.centres[chosen] / _NEARNESS).sum(axis=1) / 2))
    kept = chosen.copy()
    kept[chosen] = weights[clusters] >= options.min_companion * weights.max()
    return kept


def _is_whole(mask: NDArray[np.bool_], options: SearchOptions) -> bool:
    """Whether a mask is large enough for a subject, and the picture's edge hardly cuts it."""
    cut = sum(int(side.sum()) for side in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
    return bool(mask.mean() > options.min_area and cut <= options.max_cut * np.sqrt(mask.sum()))


def supporting_plane(
    points: NDArray[np.float64], camera_centres: NDArray[np.float64], options: SearchOptions
) -> NDArray[np.float64] | None:
    """The largest plane among the points that the cameras are on one side of: its normal towards them, and its offset.

    A slice through a solid also holds many points, but no more than the next slice. So a plane counts by what it holds
    beyond the slice above it.
    """
    if len(points) < _NEIGHBOURS:
        return None
    points = sample(points, _SCORED_VOXELS)
    homogeneous = np.column_stack([points, np.ones(len(points))])
    members = np.zeros((options.trials, len(points)))
    starts = points[np.linspace(0, len(points) - 1, options.trials).astype(int)]
    np.put_along_axis(members, KDTree(points).query(starts, _NEIGHBOURS)[1], 1, axis=1)
    products = (points[:, :, None] * points[:, None]).reshape(-1, 9)
    for _ in range(_REFITS):
        members /= members.sum(axis=1, keepdims=True).clip(min=1)
        middles = members @ points
        normals = np.linalg.eigh((members @ products).reshape(-1, 3, 3) - middles[:, :, None] * middles[:, None])[1]
        planes = np.column_stack([normals[..., 0], -(normals[..., 0] * middles).sum(axis=1)])
        members = (np.abs(planes @ homogeneous.T) < options.flatness).astype(float)
    facing = (planes[:, :3] @ camera_centres.T + planes[:, 3:] > 0).mean(axis=1)
    planes[facing < 0.5] *= -1
    inside = members.sum(axis=1)
    above = (np.abs(planes @ homogeneous.T - 2 * options.flatness) < options.flatness).sum(axis=1)
    usable = (np.maximum(facing, 1 - facing) >= options.min_facing) & (inside > options.min_contrast * above)
    return planes[np.where(usable, inside - above, -1).argmax()] if usable.any() else None
