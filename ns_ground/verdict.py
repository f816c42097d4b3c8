"""Whether a place is right. Any collection has a best place, so the best must also earn its acceptance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ns_ground.descent import Hypothesis, feature_errors, trimmed_mean
from ns_ground.polish import COARSE, find_corners
from ns_ground.reference import Reference
from ns_ground.sample import Sample
from ns_ground.sightings import Sightings, lengths
from ns_ground.solvers import same_place
from ns_splat.align.solving import Vectors, degrees_between, distance_between
from ns_splat.scene.similarity import Similarity

NEEDED = 0.45
"""Of the render's corners, the share that must be where the photos have them."""
_TOLERANCE = 1.5  # pixels
_FEW_CORNERS = 25  # A photo's share is of at least this many: a few corners fit anywhere.
_OUTNUMBERED = 0.75  # A place with less than this share of another's corners is no rival to it.
_TIED = 0.03  # Feature errors that differ by less decide nothing.
_CONVINCING = 0.35  # A photo with a smaller share may match by chance, or on the next window.
_LOOSEST = 0.02


@dataclass(frozen=True, eq=False)
class Evidence:
    hypothesis: Hypothesis
    errors: Vectors
    """Each photo's feature error."""
    shares: Vectors
    """Each photo's share of corners that are in place."""
    corners: Sightings
    """Those."""

    @property
    def world_from_source(self) -> Similarity:
        return self.hypothesis.world_from_source

    @property
    def error(self) -> float:
        return trimmed_mean(self.errors)

    @property
    def share(self) -> float:
        """That of the best quarter of the photos, and of two at least: the reference need not reach them all."""
        return float(np.sort(self.shares)[-max(2, math.ceil(len(self.shares) / 4)) :].mean())


def examine(reference: Reference, sample: Sample, hypothesis: Hypothesis, world_from_source: Similarity) -> Evidence:
    found, counts = find_corners(reference, sample, world_from_source, COARSE[-1])
    corners = found[found.misses(world_from_source) < _TOLERANCE]
    shares = np.bincount(corners.photos, minlength=len(counts)) / np.maximum(counts, _FEW_CORNERS)
    errors = feature_errors(reference, sample, world_from_source)
    return Evidence(replace(hypothesis, world_from_source=world_from_source), errors, shares, corners)


def judge(places: Sequence[Evidence], sample: Sample, given: Similarity | None) -> tuple[Evidence | None, str | None]:
    """The best place, and why it is refused, if it is. A `given` start decides between places that fit alike."""
    if not places:
        return None, "nothing in its photos matches the reference; if it is of this place, give --start"
    fitting = [place for place in places if place.share >= NEEDED]
    if not fitting:
        best = max(places, key=lambda place: place.share)
        return best, (
            f"its photos do not show the reference's place, or too little of it: at best {best.share:.0%} of the "
            f"reference's corners are where the photos have them, and it takes {NEEDED:.0%}"
        )
    most = max(len(place.corners) for place in fitting)
    fitting = sorted((place for place in fitting if len(place.corners) >= _OUTNUMBERED * most), key=lambda p: p.error)
    tied = [place for place in fitting if place.error < fitting[0].error + _TIED]
    best, length = tied[0], tied[0].corners.lever(tied[0].world_from_source)[1]
    if given is not None:
        best = min(tied, key=lambda place: _gap(place.world_from_source, given, sample.eyes, length))
    elif rivals := [
        p for p in tied if not same_place(p.world_from_source, best.world_from_source, sample.eyes, length)
    ]:
        pair = rivals[0].world_from_source, best.world_from_source
        apart = f"{distance_between(*pair, sample.eyes):.3g} units and {degrees_between(*pair):.0f} degrees apart"
        return best, f"it fits two places of the reference alike, {apart}; choose one with --start"
    alike = (p for p in tied if same_place(p.world_from_source, best.world_from_source, sample.eyes, length))
    best = max(alike, key=lambda place: len(place.corners))
    if _deviation(best, sample.eyes) > _LOOSEST:
        return best, "its scale cannot be told: the photos that show the reference were all taken from about one spot"
    return best, None


def _gap(first: Similarity, second: Similarity, eyes: Vectors, length: float) -> float:
    return distance_between(first, second, eyes) / length + math.radians(degrees_between(first, second))


def _deviation(place: Evidence, eyes: Vectors) -> float:
    """What a pixel's error on each corner leaves open, in radians or as a share, out to the farthest camera."""
    # One photo fits at any scale, and the chance matches of the others must not seem to fix it.
    corners, placed = place.corners[place.shares[place.corners.photos] >= _CONVINCING], place.world_from_source
    pivot, length = corners.lever(placed)
    rows = corners.jacobian(placed, pivot, length).reshape(-1, 7)
    leverage = max(1.0, lengths(placed.apply(eyes) - pivot).max() / length)
    return leverage / math.sqrt(max(1e-30, np.linalg.eigvalsh(rows.T @ rows)[0]))
