"""Ties the placed collections to each other, and adjusts them as one model."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from ns_ground.optimisation.descent import Hypothesis
from ns_ground.optimisation.joint import Link, Member, refine_jointly, surface_links
from ns_ground.optimisation.whole_model import Part, adjust_joined
from ns_ground.options import Options
from ns_ground.outcome import OWN, SHARED, Outcome
from ns_ground.reference import Reference
from ns_ground.shared_photos import Pairs, second_from_first, shared_rays, shared_shots
from ns_ground.verification.evidence import examine
from ns_splat.progress import working


def tie(reference: Reference, outcomes: Sequence[Outcome], options: Options) -> None:
    """Places further collections through the photos that they share with placed ones, and refines all together."""
    pairs = itertools.permutations([outcome for outcome in outcomes if outcome.search], 2)
    shared = {(a, b): found for a, b in pairs if (found := shared_shots(a.collection.capture, b.collection.capture))}
    placed = [outcome for outcome in outcomes if outcome.world_from_source]
    for known in placed:  # The list grows.
        for other in outcomes:
            if other.reason and (other, known) in shared and known.world_from_source:
                known_from_other = second_from_first(shared[other, known], known.collection.distance, options.joint)
                if start := known_from_other and known.world_from_source @ known_from_other:
                    other.accept(Hypothesis(SHARED, start, start))
                    placed.append(other)
    placed = [outcome for outcome in outcomes if outcome in placed]
    _adjust_together(reference, placed, _refine_together(reference, placed, shared, options), options)


def _refine_together(
    reference: Reference, placed: list[Outcome], shared: dict[tuple[Outcome, Outcome], Pairs], options: Options
) -> list[Link]:
    """Moves each collection as a whole, to fit both the reference and the others. Returns what ties them."""
    members = []
    for outcome in placed:
        assert outcome.evidence
        at = outcome.evidence.world_from_source
        origin = outcome.evidence.hypothesis.origin
        corners = None if origin == SHARED else outcome.evidence.corners
        distance = reference.whole.distance(outcome.evidence.meta.placed(at))
        members.append(Member(at, outcome.evidence.meta, corners, distance, origin == OWN))
    links = surface_links(members, options.joint)
    for first, second in itertools.combinations(range(len(placed)), 2):
        if pairs := shared.get((placed[first], placed[second])):
            links.append(Link(first, second, shared_rays(pairs, placed[second].collection.distance, options.joint)))
    for first, second in sorted({(link.first, link.second) for link in links}):
        placed[first].tied_to.append(placed[second].collection.name)
        placed[second].tied_to.append(placed[first].collection.name)
    for outcome, at in zip(placed, refine_jointly(members, links), strict=True):
        if outcome.tied_to and (evidence := outcome.evidence):
            again = examine(reference, evidence.meta, evidence.hypothesis, at, options)
            measured = {name: getattr(again, name) for name in ("hypothesis", "errors", "error", "shares", "corners")}
            outcome.evidence = replace(evidence, **measured)
    return links


def _adjust_together(reference: Reference, placed: list[Outcome], links: Sequence[Link], options: Options) -> None:
    """Bundle-adjusts the joined model, unless every collection's own cameras fit."""
    parts = []
    for outcome in placed:
        evidence = outcome.evidence
        assert evidence
        collection = outcome.collection
        if evidence.strays:
            collection = replace(collection, adjusted_tracks=collection.tracks.without(evidence.strays))
        origin = evidence.hypothesis.origin
        compared = evidence.adjusted or collection.shots_of(evidence.meta.photos)
        rigid = not (collection.is_rough if origin == SHARED else evidence.adjusted)
        parts.append(
            Part(collection, evidence.world_from_source, compared, evidence.keypoints, rigid, evidence.calibrated)
        )
    if all(part.rigid for part in parts):
        return
    with working("Bundle-adjusting the joined model"):
        adjusted = adjust_joined(reference, parts, [link for link in links if link.crossing], options)
    for outcome, part, (collection, at) in zip(placed, parts, adjusted, strict=True):
        if not part.rigid and (evidence := outcome.evidence):
            outcome.collection = collection
            shots = collection.shots_of(evidence.meta.photos)
            meta = evidence.meta.through(shots, reference.options.max_pixels)
            outcome.evidence = replace(examine(reference, meta, evidence.hypothesis, at, options), adjusted=shots)
