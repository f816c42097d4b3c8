"""A scene as the steps of the search see it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree
from torch import Tensor

from ns_instgs.finding.images import picture_of, usable_of
from ns_instgs.finding.options import Thresholds
from ns_instgs.finding.photometric import DepthPhoto
from ns_instgs.finding.point_cloud import PointCloud, Rows
from ns_instgs.finding.segmentation import MaskWeights, soft_counts
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.harmonics import colours
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import image_coordinates, parameters_of, view_of
from ns_splat.scene.shapes import axes
from ns_splat.scene.similarity import Vectors
from shared_cuda import rasterise


class SearchScene:
    """Gaussians whose origin is zero, the photos that are searched, and the masks' weights in them."""

    def __init__(
        self, gaussians: Gaussians[Tensor], photos: Sequence[Photo], masks: MaskWeights, thresholds: Thresholds
    ) -> None:
        self.gaussians = gaussians
        self.masks = masks
        self.thresholds = thresholds
        self.means = gaussians.means.double().numpy(force=True)
        self.axes = axes(gaussians).numpy(force=True)
        self.opacities = gaussians.logit_opacities.sigmoid().numpy(force=True)
        self.areas = 2 * np.pi * gaussians.log_scales.topk(2).values.sum(dim=1).exp().numpy(force=True)
        self.colours = colours(gaussians.sh[:, :, 0]).clamp(0, 1).numpy(force=True)
        self.weights = masks.seen.sum(axis=0)
        self.shown = self.weights > 0.5
        """The Gaussians that fill half a pixel in all photos together."""
        self.seen = masks.seen.tocsc()
        self.inside = masks.inside.tocsc()
        self.mask_sizes = soft_counts(masks.inside)
        self.everything = KDTree(self.means)
        self.surfaces = KDTree(self.means[self.shown])
        self._eyes = np.array([photo.camera.centre for photo in photos])
        self._photo = cache(lambda index: _with_depth(gaussians, photos[index]))
        # Photos are mostly level. This only adds guesses, so it may be wrong.
        rights, downs, _ = np.stack([photo.camera.camera_from_world.rotation for photo in photos], axis=1)
        self.up = np.linalg.eigh(rights.T @ rights - 0.01 * downs.T @ downs)[1][:, 0]

    def cloud(self, rows: Rows) -> PointCloud:
        return PointCloud.of(rows, self.means, self.weights)

    def weights_in(self, objects: Sequence[Rows]) -> sparse.csc_array:
        """The weights of each object's Gaussians, of shape (objects, Gaussians)."""
        rows = np.concatenate([np.zeros(0, np.int64), *objects])
        owners = np.repeat(np.arange(len(objects)), [len(some) for some in objects])
        return sparse.csc_array((self.weights[rows], (owners, rows)), shape=(len(objects), len(self.means)))

    def best_photos(self, rows: Rows, count: int) -> list[DepthPhoto]:
        """Up to `count` photos that show much of these Gaussians from different sides, which a pose needs."""
        shown = soft_counts(self.seen[:, rows])
        if not shown.max() > 0:
            return []
        directions = self._eyes - np.median(self.means[rows], axis=0)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        merits = np.where(shown > 0.2 * shown.max(), shown, 0)
        chosen: list[int] = []
        while len(chosen) < count and merits.max() > 0:
            chosen.append(int(merits.argmax()))
            merits *= 1 - 0.5 * (directions @ directions[chosen[-1]]).clip(min=0) ** 4
            merits[chosen[-1]] = 0
        return [self._photo(index) for index in chosen]

    def seen_through(self, points: Vectors, photos: Sequence[DepthPhoto], margin: float) -> NDArray[np.bool_]:
        """Which points are in empty space: at least two photos, or the only one, see `margin` or more past them."""
        places = self.gaussians.means.new_tensor(points).T
        count = torch.zeros_like(places[0])
        for photo in photos:
            coordinates, depths = image_coordinates(view_of(self.gaussians, photo.camera), places)
            nearest = torch.nn.functional.grid_sample(
                photo.nearest_disparity[None, None], coordinates.T[None, None], "nearest", align_corners=False
            ).flatten()
            count += (coordinates.abs().amax(dim=0) < 1) & (nearest * (depths + margin) < 1)
        return (count >= min(2, max(1, len(photos)))).numpy(force=True)


def _with_depth(gaussians: Gaussians[Tensor], photo: Photo) -> DepthPhoto:
    view = view_of(gaussians, photo.camera)
    depths = gaussians.means @ view.camera_from_world[2, :3] + view.camera_from_world[2, 3]
    disparity = torch.where(depths > 0, 1 / depths, 0)[:, None]
    moments = rasterise(parameters_of(gaussians), view, features=torch.cat([disparity, disparity**2], dim=1)).image
    planes = torch.cat([picture_of(photo, moments.device), moments, usable_of(photo, moments.device)[..., None]], dim=2)
    return DepthPhoto(photo.camera, planes.permute(2, 0, 1))
