"""From a finalist of the search to the evidence for it: corners refine it, and each photo is adjusted if need be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ns_ground.collection import Collection
from ns_ground.correspondences import Correspondences, lengths
from ns_ground.initialisation.solvers import similarity_between
from ns_ground.optimisation.adjustment import adjust, bends, observed
from ns_ground.optimisation.bundle_adjustment import TINY, bundle_adjust
from ns_ground.optimisation.corners import refine
from ns_ground.optimisation.descent import Hypothesis
from ns_ground.optimisation.search import Search
from ns_ground.reference import Reference
from ns_ground.shots import moved
from ns_ground.verification.evidence import Evidence, examine
from ns_splat.align.distances import degrees_between
from ns_splat.files.captures import Shot, working_camera
from ns_splat.files.captures.tracks import NO_TRACKS, Tracks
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
    evidence = _adjusted(collection, search, hypothesis)
    if collection.knows_lens:
        # Before a flat scene, a longer lens from further away fits as well. So a known one stays unless it fits worse.
        held = _adjusted(collection, search, hypothesis, calibrated=[search.meta.photos[0].name])
        if _support(evidence) <= (1 + options.adjustment.min_gain) * _support(held):
            evidence = held
    # Posing can hang a photo on a look-alike wall. Its tracks then hold it away from its own keypoints.
    counts = _fitting(evidence, options.initialisation.exact_tolerance, reference)
    if strays := [name for name, (_, rows) in evidence.keypoints.observations.items() if 2 * counts[name] < len(rows)]:
        freed = _adjusted(collection, search, hypothesis, strays) if collection.tracks.observations else evidence
        evidence = max(evidence, freed, key=_support)
    exact = _fitting(evidence, options.verification.keypoint_tolerance, reference)
    return replace(evidence, exact_keypoints=max(exact.values(), default=0))


def _adjusted(
    collection: Collection,
    search: Search,
    hypothesis: Hypothesis,
    strays: Sequence[str] = (),
    calibrated: Sequence[str] = (),
) -> Evidence:
    """The evidence once the compared photos are adjusted. The tracks of the `strays` do not count."""
    reference = search.reference
    options = search.options
    at = hypothesis.world_from_source
    own = collection.shots_of(search.meta.photos)
    keypoints = _keypoints(search, own, at)
    tracks = collection.tracks.without(strays).transformed(at)
    shots = moved(own, at)
    if len(keypoints):  # They have no outliers, and so may pull the photos in from any distance.
        shots, tracks = bundle_adjust(shots, tracks, keypoints, TINY, options.adjustment, calibrated=calibrated)
    shots, _ = adjust(reference, shots, tracks, keypoints, options.corners.coarse, options, calibrated=calibrated)
    at = similarity_between(own, shots, at.scale)
    shots = moved(shots, at.inverse())
    evidence = examine(reference, search.meta.through(shots, reference.options.max_pixels), hypothesis, at, options)
    return replace(evidence, adjusted=shots, keypoints=keypoints, strays=strays, calibrated=calibrated)


def _support(evidence: Evidence) -> float:
    return evidence.corners.support(evidence.world_from_source)


def _fitting(evidence: Evidence, tolerance: float, reference: Reference) -> dict[str, int]:
    """By photo, the keypoints that lie within `tolerance` pixels of the size that the photo is compared at."""
    keypoints = evidence.keypoints
    counts = {}
    for shot in moved(evidence.adjusted, evidence.world_from_source):
        if shot.name in keypoints.observations:
            pixels, rows = keypoints.observations[shot.name]
            local = shot.camera.camera_from_world.apply(keypoints.points.positions[rows])
            errors = lengths(shot.lens.project(local[:, :2] / local[:, 2:]) - pixels)
            shrinking = working_camera(shot, reference.options.max_pixels).width / shot.lens.width
            counts[shot.name] = int((shrinking * errors < tolerance).sum())
    return counts


def _keypoints(search: Search, shots: Sequence[Shot], at: Similarity) -> Tracks:
    """The triangulated keypoints of those photos that they turn about as this place does."""
    agreeing = [
        found.inliers
        for found, camera in zip(search.registered, search.meta.placed(at), strict=True)
        if found
        and degrees_between(found.camera_from_world, camera.camera_from_world) < search.options.adjustment.max_degrees
    ]
    return observed(shots, Correspondences.joined(agreeing)) if agreeing else NO_TRACKS
