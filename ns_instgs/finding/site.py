"""A scene as the search sees it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ns_instgs.finding.comparing import Sight
from ns_instgs.finding.evidence import Evidence, held
from ns_instgs.finding.shapes import Rows, Shape
from ns_instgs.finding.views import picture_of, usable_of
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import parameters_of, view_of
from shared_cuda import rasterise

_SHOWS = 0.5  # The pixels, over all photos, from which a Gaussian is part of a surface.


class Site:
    """The Gaussians' origin must be zero, and the photos those of the evidence."""

    def __init__(self, gaussians: Gaussians[Tensor], photos: Sequence[Photo], evidence: Evidence) -> None:
        self.gaussians, self.evidence = gaussians, evidence
        self.means = gaussians.means.double().numpy(force=True)
        self.weights = evidence.seen.sum(axis=0)
        self.seen, self.inside, self.held = evidence.seen.tocsc(), evidence.inside.tocsc(), held(evidence.inside)
        self.everything, self.surfaces = KDTree(self.means), KDTree(self.means[self.weights > _SHOWS])
        self.sights = [_sight(gaussians, photo) for photo in photos]
        # Photos are mostly level. This only adds guesses, so it may be wrong.
        rights, downs, _ = np.stack([photo.camera.camera_from_world.rotation for photo in photos], axis=1)
        self.up = np.linalg.eigh(rights.T @ rights - 0.01 * downs.T @ downs)[1][:, 0]

    def shape(self, rows: Rows) -> Shape:
        return Shape.of(rows, self.means, self.weights)

    def part(self, rows: Rows) -> Gaussians[Tensor]:
        return self.gaussians[torch.from_numpy(rows).to(self.gaussians.means.device)]

    def best_sights(self, rows: Rows, count: int) -> list[Sight]:
        """Up to `count` that show most of these Gaussians."""
        shown = held(self.seen[:, rows])
        return [self.sights[index] for index in np.argsort(-shown)[:count] if shown[index] > 0.2 * shown.max()]


def _sight(gaussians: Gaussians[Tensor], photo: Photo) -> Sight:
    view = view_of(gaussians, photo.camera)
    depths = gaussians.means @ view.camera_from_world[2, :3] + view.camera_from_world[2, 3]
    nearness = torch.where(depths > 0, 1 / depths, 0)[:, None]
    moments = rasterise(parameters_of(gaussians), view, features=torch.cat([nearness, nearness**2], dim=1)).image
    planes = torch.cat([picture_of(photo, moments.device), moments, usable_of(photo, moments.device)[..., None]], dim=2)
    return Sight(photo.camera, planes.permute(2, 0, 1))
