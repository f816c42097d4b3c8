"""A scene as the steps of the search see it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ns_instgs.finding.images import picture_of, usable_of
from ns_instgs.finding.options import Thresholds
from ns_instgs.finding.photometric import DepthPhoto
from ns_instgs.finding.point_cloud import PointCloud, Rows
from ns_instgs.finding.segmentation import MaskWeights, soft_counts
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import parameters_of, view_of
from shared_cuda import rasterise


class SearchScene:
    """Gaussians whose origin is zero, the photos that were segmented, and the masks' weights in them."""

    def __init__(
        self, gaussians: Gaussians[Tensor], photos: Sequence[Photo], masks: MaskWeights, thresholds: Thresholds
    ) -> None:
        self.gaussians = gaussians
        self.masks = masks
        self.thresholds = thresholds
        self.means = gaussians.means.double().numpy(force=True)
        self.weights = masks.seen.sum(axis=0)
        self.seen = masks.seen.tocsc()
        self.inside = masks.inside.tocsc()
        self.mask_sizes = soft_counts(masks.inside)
        self.everything = KDTree(self.means)
        self.surfaces = KDTree(self.means[self.weights > 0.5])  # The Gaussians that fill half a pixel in all.
        self.photos = [_with_depth(gaussians, photo) for photo in photos]
        # Photos are mostly level. This only adds guesses, so it may be wrong.
        rights, downs, _ = np.stack([photo.camera.camera_from_world.rotation for photo in photos], axis=1)
        self.up = np.linalg.eigh(rights.T @ rights - 0.01 * downs.T @ downs)[1][:, 0]

    def cloud(self, rows: Rows) -> PointCloud:
        return PointCloud.of(rows, self.means, self.weights)

    def best_photos(self, rows: Rows) -> list[DepthPhoto]:
        """The photos that show most of these Gaussians."""
        shown = soft_counts(self.seen[:, rows])
        best = np.argsort(-shown)[: self.thresholds.verification.views]
        return [self.photos[index] for index in best if shown[index] > 0.2 * shown.max()]


def _with_depth(gaussians: Gaussians[Tensor], photo: Photo) -> DepthPhoto:
    view = view_of(gaussians, photo.camera)
    depths = gaussians.means @ view.camera_from_world[2, :3] + view.camera_from_world[2, 3]
    disparity = torch.where(depths > 0, 1 / depths, 0)[:, None]
    moments = rasterise(parameters_of(gaussians), view, features=torch.cat([disparity, disparity**2], dim=1)).image
    planes = torch.cat([picture_of(photo, moments.device), moments, usable_of(photo, moments.device)[..., None]], dim=2)
    return DepthPhoto(photo.camera, planes.permute(2, 0, 1))
