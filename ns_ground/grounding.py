"""The method: every collection is searched for, descends on the feature loss, is judged, and is tied to the others."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ns_ground import sharing
from ns_ground.collection import Collection
from ns_ground.descent import Hypothesis, feature_errors, trimmed_mean
from ns_ground.joint import Link, Member, refine_jointly, surface_links
from ns_ground.options import ROUNDS, Options
from ns_ground.photos import MAX_PIXELS
from ns_ground.reference import Reference
from ns_ground.sample import Sample, describe
from ns_ground.search import Search
from ns_ground.verdict import Evidence, examine
from ns_splat.files.captures import load_photos
from ns_splat.progress import track
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import evenly_spaced

OWN, SHARED = "the reference itself", "shared photos"


@dataclass(eq=False)
class Outcome:
    collection: Collection
    sample: Sample | None = None
    search: Search | None = None
    evidence: Evidence | None = None
    """For its best place, even if that is refused."""
    reason: str | None = None
    """Why it is refused."""
    error_before: float | None = None
    """The feature error at the given start, or else at the one that led to that place."""
    tied_to: list[str] = field(default_factory=list)

    @property
    def world_from_source(self) -> Similarity | None:
        return self.evidence.world_from_source if self.evidence and self.reason is None else None


def ground(
    reference: Reference,
    collections: Sequence[Collection],
    starts: Sequence[Similarity | None] | None = None,
    options: Options = Options(),  # noqa: B008
    rounds: int = ROUNDS,
) -> list[Outcome]:
    outcomes = [begin(reference, *pair, options) for pair in itertools.zip_longest(collections, starts or [])]
    for step in range(rounds):
        advance(outcomes, step / rounds)
    finish(reference, outcomes)
    return outcomes


def begin(
    reference: Reference, collection: Collection, start: Similarity | None, options: Options, stored: Any = None
) -> Outcome:
    """Finds its hypotheses, or takes those that a search has `stored`."""
    if not collection.capture.shots:
        return Outcome(collection, reason="COLMAP found no three of its photos that overlap enough to reconstruct")
    photos = photos_of(collection, reference.dino.device)
    if len(photos) < 2:
        return Outcome(collection, reason="it takes at least two photos to tell a collection's scale")
    sample = describe(reference, photos)
    if collection.is_reference:
        return Outcome(collection, sample)
    if stored is not None:
        return Outcome(collection, sample, Search.restored(reference, sample, options, stored))
    return Outcome(collection, sample, Search.begin(reference, sample, options, start))


def photos_of(collection: Collection, device: torch.device) -> list[Photo]:
    """Those that are compared with the reference. The others move with them."""
    shots = evenly_spaced(collection.capture.shots, 12 if device.type == "cpu" else 48)
    return [photo for photo in load_photos(shots, MAX_PIXELS) if not photo.wholly_masked]


def advance(outcomes: Sequence[Outcome], time: float) -> None:
    for outcome in outcomes:
        if outcome.search is not None:
            outcome.search.advance(time)


def finish(reference: Reference, outcomes: Sequence[Outcome]) -> None:
    for outcome in track(outcomes, "Refining and checking places"):
        if outcome.search is not None:
            outcome.evidence, outcome.reason = outcome.search.finish()
        elif outcome.sample is not None:
            _put(reference, outcome, Hypothesis(OWN, Similarity(), Similarity()), Similarity())
    described = [outcome for outcome in outcomes if outcome.sample is not None]
    pairs = itertools.permutations(described, 2)
    shared = {
        (a, b): found for a, b in pairs if (found := sharing.shared_shots(a.collection.capture, b.collection.capture))
    }
    _hang_on_shared_photos(reference, shared)
    _tie(reference, [outcome for outcome in described if outcome.reason is None], shared)
    for outcome in outcomes:
        if outcome.evidence and outcome.sample:
            start = (outcome.search and outcome.search.given) or outcome.evidence.hypothesis.start
            outcome.error_before = trimmed_mean(feature_errors(reference, outcome.sample, start))


def _hang_on_shared_photos(reference: Reference, shared: dict[tuple[Outcome, Outcome], sharing.Pairs]) -> None:
    """Places what the reference does not show, if it has photos of a collection that is placed."""
    placed = [outcome for outcome in dict.fromkeys(second for _, second in shared) if outcome.reason is None]
    for known in placed:  # The list grows.
        for (other, second), pairs in shared.items():
            if second is not known or other.reason is None or known.world_from_source is None:
                continue
            if known_from_other := sharing.second_from_first(pairs, sharing.reach(known.collection.capture)):
                start = known.world_from_source @ known_from_other
                _put(reference, other, Hypothesis(SHARED, start, start), start)
                placed.append(other)


def _tie(reference: Reference, placed: list[Outcome], shared: dict[tuple[Outcome, Outcome], sharing.Pairs]) -> None:
    members, reaches = [], [sharing.reach(outcome.collection.capture) for outcome in placed]
    for outcome, reach in zip(placed, reaches, strict=True):
        assert outcome.evidence is not None and outcome.sample is not None
        at, origin = outcome.evidence.world_from_source, outcome.evidence.hypothesis.origin
        held = None if origin == SHARED else outcome.evidence.corners
        members.append(Member(at, outcome.sample, held, reach * at.scale, origin == OWN))
    links = surface_links(members)
    for first, second in itertools.combinations(range(len(placed)), 2):
        if pairs := shared.get((placed[first], placed[second])):
            links.append(Link(first, second, sharing.ties(pairs, reaches[second])))
    for first, second in sorted({(link.first, link.second) for link in links}):
        placed[first].tied_to.append(placed[second].collection.name)
        placed[second].tied_to.append(placed[first].collection.name)
    for outcome, at in zip(placed, refine_jointly(members, links), strict=True):
        if outcome.tied_to and outcome.evidence:
            _put(reference, outcome, outcome.evidence.hypothesis, at)


def _put(reference: Reference, outcome: Outcome, hypothesis: Hypothesis, world_from_source: Similarity) -> None:
    assert outcome.sample is not None
    outcome.evidence, outcome.reason = examine(reference, outcome.sample, hypothesis, world_from_source), None
