"""The steps that place collections in a reference: initialise, optimise, verify, and tie them to each other."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ns_ground.collection import Collection
from ns_ground.features.meta_image import describe
from ns_ground.initialisation.starts import find_starts
from ns_ground.optimisation.corners import refine
from ns_ground.optimisation.descent import Hypothesis
from ns_ground.optimisation.joint import Link, Member, refine_jointly, surface_links
from ns_ground.optimisation.search import Search
from ns_ground.options import ROUNDS, Options
from ns_ground.reference import Reference
from ns_ground.shared_photos import Pairs, second_from_first, shared_rays, shared_shots
from ns_ground.verification.acceptance import judge
from ns_ground.verification.evidence import Evidence, examine
from ns_splat.progress import track
from ns_splat.scene.similarity import Similarity

OWN = "the reference itself"
SHARED = "shared photos"


@dataclass(eq=False)
class Outcome:
    """What has become of one collection."""

    collection: Collection
    search: Search | None = None
    """None if the collection has too few photos to be looked for."""
    evidence: Evidence | None = None
    """For its best place, even if that is refused."""
    reason: str | None = None
    """Why it is refused."""
    error_before: float | None = None
    """The feature error at the given start, or else at the start that led to its best place."""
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
    """Places the collections in one call. `GroundJob` takes the same steps, with checkpoints between them."""
    outcomes = [initialise(reference, *pair, options) for pair in itertools.zip_longest(collections, starts or [])]
    for outcome in outcomes:
        if outcome.search:
            for step in range(rounds):
                outcome.search.advance(step / rounds)
        verify(outcome)
    tie(outcomes, options)
    return outcomes


def initialise(
    reference: Reference, collection: Collection, given: Similarity | None, options: Options, stored: Any = None
) -> Outcome:
    """Describes the collection's photos and finds its starts, or takes the hypotheses that a search has `stored`."""
    photos = collection.compared_photos(reference.options, reference.dino.device)
    if len(photos) < 2:
        return Outcome(
            collection, reason=collection.fault or "it takes at least two photos to tell a collection's scale"
        )
    meta = describe(reference, photos)
    if stored is not None:
        return Outcome(collection, Search.restored(reference, meta, options, stored))
    starts = {} if collection.is_reference else find_starts(reference, meta, options, given)
    return Outcome(collection, Search.begin(reference, meta, options, starts))


def verify(outcome: Outcome) -> None:
    """Refines the finalists on corners, accepts one or refuses the collection, and refines the accepted one further."""
    if (search := outcome.search) is None:
        return
    if outcome.collection.is_reference:
        return _place(outcome, Hypothesis(OWN, Similarity(), Similarity()), Similarity())
    reference, meta, options = search.reference, search.meta, search.options

    def refined(hypothesis: Hypothesis, passes: tuple[int, ...]) -> Evidence:
        at = refine(reference, meta, hypothesis.world_from_source, passes, options.corners)
        return examine(reference, meta, hypothesis, at, options)

    finalists = track(search.hypotheses + search.best_starts, f"Checking the places of {outcome.collection.name}")
    places = [refined(each, options.corners.coarse) for each in finalists]
    outcome.evidence, outcome.reason = judge(places, meta.centres, search.given, options)
    if outcome.evidence and outcome.reason is None:
        outcome.evidence = refined(outcome.evidence.hypothesis, options.corners.fine)
    if outcome.evidence:
        outcome.error_before = search.error_at(search.given or outcome.evidence.hypothesis.start)


def tie(outcomes: Sequence[Outcome], options: Options) -> None:
    """Places further collections through the photos that they share with placed ones, and refines all together."""
    pairs = itertools.permutations([outcome for outcome in outcomes if outcome.search], 2)
    shared = {(a, b): found for a, b in pairs if (found := shared_shots(a.collection.capture, b.collection.capture))}
    placed = [outcome for outcome in outcomes if outcome.world_from_source]
    for known in placed:  # The list grows.
        for other in outcomes:
            if other.reason and (other, known) in shared and known.world_from_source:
                known_from_other = second_from_first(shared[other, known], known.collection.distance, options.joint)
                if start := known_from_other and known.world_from_source @ known_from_other:
                    _place(other, Hypothesis(SHARED, start, start), start)
                    placed.append(other)
    _refine_together([outcome for outcome in outcomes if outcome in placed], shared, options)


def _refine_together(placed: list[Outcome], shared: dict[tuple[Outcome, Outcome], Pairs], options: Options) -> None:
    members = []
    for outcome in placed:
        assert outcome.evidence and outcome.search
        at = outcome.evidence.world_from_source
        origin = outcome.evidence.hypothesis.origin
        corners = None if origin == SHARED else outcome.evidence.corners
        members.append(Member(at, outcome.search.meta, corners, outcome.collection.distance * at.scale, origin == OWN))
    links = surface_links(members, options.joint)
    for first, second in itertools.combinations(range(len(placed)), 2):
        if pairs := shared.get((placed[first], placed[second])):
            links.append(Link(first, second, shared_rays(pairs, placed[second].collection.distance, options.joint)))
    for first, second in sorted({(link.first, link.second) for link in links}):
        placed[first].tied_to.append(placed[second].collection.name)
        placed[second].tied_to.append(placed[first].collection.name)
    for outcome, at in zip(placed, refine_jointly(members, links), strict=True):
        if outcome.tied_to and outcome.evidence:
            _place(outcome, outcome.evidence.hypothesis, at)


def _place(outcome: Outcome, hypothesis: Hypothesis, at: Similarity) -> None:
    search = outcome.search
    assert search is not None
    outcome.evidence = examine(search.reference, search.meta, hypothesis, at, search.options)
    outcome.error_before = search.error_at(search.given or hypothesis.start)
    outcome.reason = None
