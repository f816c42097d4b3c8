"""From a finalist of the search to the evidence for it: corners refine it, and each photo is adjusted if need be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ns_ground.collection import Collection
from ns_ground.correspondences import Correspondences
from ns_ground.initialisation.solvers import similarity_between
from ns_ground.optimisation.adjustment import adjust, bends, most_exact, observed
from ns_ground.optimisation.bundle_adjustment import TINY, bundle_adjust
from ns_ground.optimisation.corners import refine
from ns_ground.optimisation.descent import Hypothesis
from ns_ground.optimisation.search import Search
from ns_ground.shots import moved
from ns_ground.tracks import NO_TRACKS, Tracks
from ns_ground.verification.evidence import Evidence, examine
from ns_splat.align.distances import degrees_between
from ns_splat.files.captures import Shot
from ns_splat.scene.similarity import Similarity


def refined(search: Search, hypothesis: Hypothesis, passes: Sequence[int]) -> Hypothesis:
    at = refine(search.reference, search.meta, hypothesis.world_from_source, passes, search.options.corners)
    return replace(hypothesis, world_from_source=at)


def examined(collection: Collection, search: Search, hypothesis: Hypothesis) -> Evidence:
    """The evidence for a place. Unless the collection's own cameras fit there, the compared ones are adjusted."""
    reference = search.reference
    options = search.options
    at = hypothesis.world_from_source
    if not collection.is_rough:
        evidence = examine(reference, search.meta, hypothesis, at, options)
        if not bends(evidence.found, at, options):
            return evidence
    own = collection.shots_of(search.meta.photos)
    keypoints = _keypoints(search, own, at)
    tracks = collection.tracks.transformed(at)
    shots = moved(own, at)
    if len(keypoints):  # They have no outliers, and so may pull the photos in from any distance.
        shots, tracks = bundle_adjust(shots, tracks, keypoints, TINY, options.adjustment)
    shots, _ = adjust(reference, shots, tracks, keypoints, options.corners.coarse, options)
    exact = most_exact(shots, keypoints, reference.options.max_pixels, options.verification.keypoint_tolerance)
    at = similarity_between(own, shots, at.scale)
    shots = moved(shots, at.inverse())
    evidence = examine(reference, search.meta.through(shots, reference.options.max_pixels), hypothesis, at, options)
    return replace(evidence, adjusted=shots, keypoints=keypoints, exact_keypoints=exact)


def _keypoints(search: Search, shots: Sequence[Shot], at: Similarity) -> Tracks:
    """The triangulated keypoints of those photos that they turn about as this place does."""
    agreeing = [
        found.inliers
        for found, camera in zip(search.registered, search.meta.placed(at), strict=True)
        if found
        and degrees_between(found.camera_from_world, camera.camera_from_world) < search.options.adjustment.max_degrees
    ]
    return observed(shots, Correspondences.joined(agreeing)) if agreeing else NO_TRACKS
