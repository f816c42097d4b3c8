"""Fits to dense matches: the best similarity, and the deformation that does better where a splat has drifted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ns_graphreg.drift.features import photo_matches
from ns_graphreg.drift.flow import render_matches
from ns_graphreg.drift.uncertainty import whitening_of
from ns_graphreg.parts import Part
from ns_graphreg.thresholds import DRIFT, DriftOptions, RenderOptions
from ns_graphreg.verification.overlap import Overlap
from ns_splat.align.deformation import Deformation, PointMatches
from ns_splat.progress import working
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.similarity import Similarity, Vectors


def best_similarity(
    fixed: Part, moving: Part, fixed_from_moving: Similarity, rigid: bool, options: DriftOptions
) -> Similarity:
    """The pose refitted to matches all over the overlap. Where splats agree poorly, their NCC favours one corner.

    Where photos match, the renders only fix what those leave open, as a poor splat's are biased by its depths.
    """
    fit = Deformation.over(moving.probes, 1, fixed_from_moving)
    between_photos = _joined(photo_matches(fixed, moving, fixed_from_moving, options), options)
    overlap = _overlap(fixed, moving, fixed_from_moving, options)
    for _ in range(1 if between_photos else options.rounds):
        if between_renders := _joined(render_matches(overlap, fit, options), options):
            weights = (1.0, options.beside_photos)
            fit = _fitted(fit, between_photos + between_renders, [], options, weights, rigid)
    return fit.poses[0]


@working("Measuring drift")
@torch.inference_mode()
def find_drift(
    moving: Part, world_from_moving: Similarity, placed: Sequence[Part], options: DriftOptions = DRIFT
) -> Deformation | None:
    """How to bend `moving` onto the `placed` parts, which lie in the world. None if a similarity does about as well."""
    overlaps = [_overlap(part, moving, world_from_moving, options) for part in placed]
    if not (bodies := _bodies(moving, options)):
        return None
    surface = _without_sky(np.vstack([body.source for body in bodies]))
    similarity = Deformation.over(surface, 1, world_from_moving)
    bent = Deformation.over(surface, options.nodes, world_from_moving)
    between_photos: list[PointMatches] = []
    for turn in range(options.rounds):
        if turn == 1:  # Most splats have no drift, and end with the first round.
            pairs = [one for part in placed for one in photo_matches(part, moving, world_from_moving, options)]
            between_photos = _joined(pairs, options)
        views = [one for overlap in overlaps for one in render_matches(overlap, bent, options)]
        if not (kinds := between_photos + _joined(views, options)):
            return None
        bent = _fitted(bent, kinds, bodies, options)
        # The first kind is the judge. Bending can follow the errors of poor renders, but not those and the photos.
        similarity = _fitted(similarity, kinds[:1], [], options)
        before = _median_gap(kinds[0], similarity)
        after = _median_gap(kinds[0], bent)
        if before - after < options.min_gain or after > options.max_share * before:
            return None
    return bent


def _overlap(fixed: Part, moving: Part, fixed_from_moving: Similarity, options: DriftOptions) -> Overlap:
    return Overlap.at(fixed, moving, fixed_from_moving, options.views, RenderOptions(same_depth=options.same_depth))


def _joined(by_view: list[PointMatches], options: DriftOptions) -> list[PointMatches]:
    """A list of the one kind of match that these are, which is empty if too few views have any."""
    by_view = [matches for matches in by_view if len(matches)]
    return [PointMatches.joined(by_view)] if len(by_view) >= options.min_views else []


def _fitted(
    start: Deformation,
    kinds: list[PointMatches],
    bodies: list[PointMatches],
    options: DriftOptions,
    weights: Sequence[float] = (1.0, 1.0),
    rigid: bool = False,
) -> Deformation:
    """Each kind of match counts by its weight, and by how closely it fits."""
    for _ in range(2):
        scaled = [
            replace(kind, whitening=kind.whitening * weight / max(options.least_gap, _median_gap(kind, start)))
            for kind, weight in zip(kinds, weights, strict=False)
        ]
        start = start.fitted(PointMatches.joined(scaled), bodies, options.stiffness, rigid)
    return start


def _bodies(part: Part, options: DriftOptions) -> list[PointMatches]:
    """What each view shows. It should look the same from the view's new camera."""
    bodies = []
    for view, points in zip(part.views, part.surface, strict=True):
        points = points[np.isfinite(points).all(axis=1)]
        if len(points) >= options.min_matches:
            bodies.append(PointMatches(points, points, options.rigidity * whitening_of(view.camera, points, options)))
    return bodies


def _without_sky(points: Vectors) -> Vectors:
    centre, radius = bounding_sphere(points)
    return points[np.linalg.norm(points - centre, axis=1) < 1.5 * radius]


def _median_gap(matches: PointMatches, deformation: Deformation) -> float:
    """In standard deviations, across the line of sight, where a gap shows."""
    return float(np.median(np.linalg.norm(matches.residuals(deformation.apply(matches.source))[:, :2], axis=1)))
