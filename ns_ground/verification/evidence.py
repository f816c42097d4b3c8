"""What speaks for a place: each photo's feature error, and the corners that are where the render has them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ns_ground.correspondences import Correspondences
from ns_ground.features.meta_image import MetaImage
from ns_ground.optimisation.corners import find_corners
from ns_ground.optimisation.descent import Hypothesis, photo_weights, trimmed_mean
from ns_ground.optimisation.loss import feature_errors
from ns_ground.options import Options
from ns_ground.reference import Reference
from ns_splat.files.captures import Shot
from ns_splat.files.captures.tracks import NO_TRACKS, Tracks
from ns_splat.scene.similarity import Similarity, Vectors


@dataclass(frozen=True, eq=False)
class Evidence:
    hypothesis: Hypothesis
    errors: Vectors
    """Each photo's feature error."""
    error: float
    """The trimmed mean of the photos' feature errors."""
    shares: Vectors
    """Each photo's share of corners that are in place."""
    corners: Correspondences
    """The corners that are in place."""
    found: Correspondences
    """All corners that were found in the photos, in place or not."""
    meta: MetaImage
    """The photos, with the cameras that they were examined with."""
    adjusted: Sequence[Shot] = ()
    """Their shots in the collection's frame, if those cameras are not the collection's own."""
    keypoints: Tracks = NO_TRACKS
    """The triangulated keypoints that those shots were adjusted to."""
    strays: Sequence[str] = ()
    """The photos whose tracks were ignored, as the reference contradicts them."""
    calibrated: Sequence[str] = ()
    """The photos that kept their lenses."""
    exact_keypoints: int = 0
    """The most that one photo has of those within a fraction of a pixel."""

    @property
    def world_from_source(self) -> Similarity:
        return self.hypothesis.world_from_source

    @property
    def share(self) -> float:
        """The mean share of the best quarter of the photos, and of two at least. The reference need not reach all."""
        return float(np.sort(self.shares)[-max(2, math.ceil(len(self.shares) / 4)) :].mean())


def examine(
    reference: Reference, meta: MetaImage, hypothesis: Hypothesis, at: Similarity, options: Options
) -> Evidence:
    """The evidence for a hypothesis that has moved to the `world_from_source` `at`."""
    found, corners, shares = corners_in_place(reference, meta, at, options)
    errors = feature_errors(reference, meta, at)
    weights = hypothesis.weights if len(hypothesis.weights) else photo_weights(errors, options)
    moved = replace(hypothesis, world_from_source=at, weights=weights)
    return Evidence(moved, errors, trimmed_mean(errors, options), shares, corners, found, meta)


def corners_in_place(
    reference: Reference, meta: MetaImage, at: Similarity, options: Options
) -> tuple[Correspondences, Correspondences, Vectors]:
    """The render's corners that the photos have, those of them that are in place, and each photo's share of these."""
    found, counts = find_corners(reference, meta.within(options.corners.coarse[-1]), at, options.corners)
    corners = found[found.errors(at) < options.verification.tolerance]
    shares = np.bincount(corners.photos, minlength=len(counts)) / np.maximum(counts, options.verification.min_corners)
    return found, corners, shares
