"""Chooses among a collection's places, and refuses if none fits, two fit alike, or the scale is open."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ns_ground.correspondences import lengths
from ns_ground.options import Options, VerificationOptions
from ns_ground.verification.evidence import Evidence
from ns_splat.align.distances import degrees_between, distance_between
from ns_splat.scene.similarity import Similarity, Vectors


def judge(
    places: Sequence[Evidence], centres: Vectors, given: Similarity | None, options: Options
) -> tuple[Evidence | None, str | None]:
    """The best place, and why it is refused, if it is. A `given` start decides between places that fit alike."""
    limits = options.verification
    if not places:
        return None, "nothing in its photos matches the reference; if it is of this place, give --start"
    fitting = [place for place in places if place.share >= _min_share(place, limits)]
    if not fitting:
        best = max(places, key=lambda place: place.share)
        return best, (
            f"its photos do not show the reference's place, or too little of it: at best {best.share:.0%} of the "
            f"reference's corners are where the photos have them, and it takes {limits.min_share:.0%}"
        )
    most = max(len(place.corners) for place in fitting)
    fitting = [place for place in fitting if len(place.corners) >= limits.rival_corners * most]
    fitting.sort(key=lambda place: place.error)
    tied = [place for place in fitting if place.error < fitting[0].error + limits.rival_error]
    length = tied[0].corners.pivot(tied[0].world_from_source).length

    def gap(place: Evidence, other: Similarity) -> tuple[float, float]:
        return distance_between(place.world_from_source, other, centres), degrees_between(
            place.world_from_source, other
        )

    best = tied[0] if given is None else min(tied, key=lambda at: np.dot(gap(at, given), [1 / length, math.radians(1)]))
    same = []
    for place in tied:
        if _degrees_apart(best, place) < options.same_degrees:
            same.append(place)
        elif given is None:
            units, degrees = gap(place, best.world_from_source)
            apart = f"{units:.3g} units and {degrees:.0f} degrees apart"
            return best, f"it fits two places of the reference alike, {apart}; choose one with --start"
    best = max(same, key=lambda place: len(place.corners))
    min_photo_share = min(limits.min_photo_share, _min_share(best, limits))
    if len(centres) > 1 and _deviation(best, centres, min_photo_share) > limits.max_deviation:
        return best, "its scale cannot be told: the photos that show the reference were all taken from about one spot"
    return best, None


def _degrees_apart(first: Evidence, second: Evidence) -> float:
    """How far the first place's median corner moves in its photo if the second is taken. Adjusted cameras count."""
    corners = first.corners
    shifts = []
    cameras = zip(first.meta.placed(first.world_from_source), second.meta.placed(second.world_from_source), strict=True)
    for index, (ours, theirs) in enumerate(cameras):
        points = corners.points[corners.photos == index]
        pixels, depths = theirs.project(points)
        shifts.append(np.where(depths > 0, lengths(pixels - ours.project(points)[0]) / ours.fx, math.pi))
    return math.degrees(np.median(np.concatenate(shifts)))


def _min_share(place: Evidence, limits: VerificationOptions) -> float:
    """A splat of few photos in mixed light renders poorly, but its photos' keypoints are as exact as any."""
    vouched_for = place.exact_keypoints >= limits.min_keypoints
    return limits.min_share_with_keypoints if vouched_for else limits.min_share


def _deviation(place: Evidence, centres: Vectors, min_share: float) -> float:
    """What a pixel's error on each corner leaves open, in radians or as a share, out to the farthest camera."""
    # One photo fits at any scale, and the chance matches of the others must not seem to fix it.
    corners = place.corners[place.shares[place.corners.photos] >= min_share]
    pivot = corners.pivot(place.world_from_source)
    rows = corners.jacobian(place.world_from_source, pivot).reshape(-1, 7)
    leverage = max(1.0, lengths(place.world_from_source.apply(centres) - pivot.centre).max() / pivot.length)
    return leverage / math.sqrt(max(1e-30, np.linalg.eigvalsh(rows.T @ rows)[0]))
