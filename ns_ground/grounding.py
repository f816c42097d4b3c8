"""The steps that place collections in a reference: initialise, optimise, verify, and tie them to each other."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ns_ground.collection import Collection
from ns_ground.features.meta_image import describe
from ns_ground.initialisation.starts import find_starts, measure_zoom
from ns_ground.optimisation.descent import Hypothesis
from ns_ground.optimisation.search import Search
from ns_ground.options import ROUNDS, Options
from ns_ground.outcome import OWN, Outcome
from ns_ground.reference import Reference
from ns_ground.tying import tie
from ns_ground.verification.acceptance import judge
from ns_ground.verification.evidence import examine
from ns_ground.verification.finalists import examined, refined
from ns_ground.verification.mirror import fits_better_mirrored
from ns_splat.progress import working
from ns_splat.scene.similarity import Similarity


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
    tie(reference, outcomes, options)
    return outcomes


def initialise(
    reference: Reference, collection: Collection, given: Similarity | None, options: Options, stored: Any = None
) -> Outcome:
    """Describes the collection's photos and finds its starts, or takes the hypotheses that a search has `stored`."""
    photos = collection.compared_photos(reference.options, reference.dino.device)
    if not photos:
        return Outcome(collection, reason=collection.fault or "its photos are wholly masked")
    meta = describe(reference, photos)
    if len(collection.capture.shots) == 1 and (zoom := measure_zoom(reference, meta, options)) != 1:
        collection = collection.zoomed(zoom)
        meta = meta.through(collection.capture.shots, reference.options.max_pixels)
    if stored is not None:
        return Outcome(collection, Search.restored(reference, meta, options, stored))
    starts = {} if collection.is_reference else find_starts(reference, meta, options, given)
    return Outcome(collection, Search.begin(reference, meta, options, starts))


def verify(outcome: Outcome) -> None:
    """Examines the finalists, accepts one or refuses the collection, and refines an accepted similarity further."""
    if (search := outcome.search) is None:
        return
    if outcome.collection.is_reference:
        return outcome.accept(Hypothesis(OWN, Similarity(), Similarity()))
    options = search.options
    first, *later = options.corners.coarse
    with working(f"Checking the places of {outcome.collection.name}"):
        finalists = search.distinct([refined(search, each, [first]) for each in search.hypotheses + search.best_starts])
        places = [examined(outcome.collection, search, refined(search, each, later)) for each in finalists]
    best, outcome.reason = judge(places, search.meta.centres, search.given, options)
    if best is None:
        return
    if not outcome.reason and fits_better_mirrored(search.reference, search.meta, int(best.shares.argmax()), options):
        outcome.reason = "its photos are mirror images: they fit the reference better once they are flipped"
    if not (outcome.reason or best.adjusted):
        finer = refined(search, best.hypothesis, options.corners.fine)
        best = examine(search.reference, search.meta, finer, finer.world_from_source, options)
    outcome.evidence = best
    outcome.error_before = search.error_at(search.given or best.hypothesis.start)
