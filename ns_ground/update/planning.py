"""What an update starts from: the Gaussians that it may change, the old views, and seeds for what is new."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ns_ground.options import UpdateOptions
from ns_ground.update.agreement import Agreement
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo, Points
from ns_splat.scene.rendering import lift, render_values
from ns_splat.scene.stand_ins import rendered_photos
from ns_splat.scene.subsample import subsampled
from ns_splat.scene.view_selection import select_views
from ns_splat.training.seeding import seed_gaussians


@torch.no_grad()
def stand_ins(
    reference: Gaussians[Tensor], free: Tensor, agreements: Sequence[Agreement], seed: int, options: UpdateOptions
) -> list[Photo]:
    """Renders of the Gaussians that may change, masked where the reference is empty or the new photos contradict it."""
    doubts = _disagreement(reference, agreements)
    cameras = select_views(subsampled(reference[free]), options.stand_ins, seed)
    photos = []
    for photo in rendered_photos(reference, cameras):
        assert photo.alpha is not None
        doubted = render_values(reference, photo.camera, doubts).numpy(force=True) > options.max_doubt
        photos.append(replace(photo, mask=(photo.alpha > 255 * options.solid_alpha) & ~doubted))
    return [photo for photo in photos if not photo.wholly_masked]


def showing(gaussians: Gaussians[Tensor], photos: Sequence[Photo], options: UpdateOptions) -> list[Photo]:
    """The photos that have some of the Gaussians in view."""
    means = sample(gaussians.means, 2000).numpy(force=True) + gaussians.origin
    return [photo for photo in photos if photo.camera.sees(means).mean() > options.min_in_view]


def seeds(
    points: Points, photos: Sequence[Photo], agreements: Sequence[Agreement], limit: int, seed: int
) -> Gaussians[Tensor]:
    """The Gaussians that a splat of these photos would start from, where the reference mostly disagrees with them."""
    seeded = seed_gaussians(points, photos, limit, seed)
    positions = seeded.means.numpy() + seeded.origin
    votes = np.zeros(len(seeded))
    for each in agreements:
        seen = each.photo.camera.sees(positions)
        columns, rows = each.photo.camera.project(positions[seen])[0].astype(int).T
        votes[seen] += (0.5 - each.weights[rows, columns]) * each.photo.shown[rows, columns]
    return seeded[torch.from_numpy(votes > 0)]


def _disagreement(reference: Gaussians[Tensor], agreements: Sequence[Agreement]) -> Float[Tensor, " n"]:
    """For each Gaussian, the mean over the new photos' pixels that show it. It is 0 if none does."""
    sums = reference.means.new_zeros(len(reference), 2)
    for each in agreements:
        shown = each.photo.shown.astype(np.float32)
        values = torch.from_numpy(np.dstack([shown * (1 - each.weights), shown]))
        sums += lift(reference, each.photo.camera, values.to(sums))
    return sums[:, 0] / sums[:, 1].clamp_min(1e-6)
