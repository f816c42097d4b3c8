"""One collection's hypotheses, from their starts until the finalists are left."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from ns_ground.features.meta_image import MetaImage
from ns_ground.initialisation.solvers import Registration
from ns_ground.initialisation.starts import GIVEN, register_exactly
from ns_ground.optimisation.descent import Hypothesis, descend, trimmed_mean
from ns_ground.optimisation.loss import feature_errors
from ns_ground.options import Options
from ns_ground.reference import Reference
from ns_splat.align.distances import distinct
from ns_splat.scene.similarity import Similarity


@dataclass
class Search:
    reference: Reference
    meta: MetaImage
    options: Options
    hypotheses: list[Hypothesis]
    """Best first."""
    best_starts: list[Hypothesis]
    """One of each kind. Where the reference reaches few of the photos, the feature loss can lead away from them."""

    @staticmethod
    def begin(reference: Reference, meta: MetaImage, options: Options, starts: dict[str, list[Similarity]]) -> Search:
        search = Search(reference, meta, options, [], [])
        for kind, places in starts.items():
            proposed = [Hypothesis(kind, at, at, error=search.error_at(at)) for at in places]
            search.hypotheses += proposed
            search.best_starts += proposed[:1]
        search._keep(options.optimisation.hypotheses)
        return search

    @property
    def given(self) -> Similarity | None:
        return next((each.start for each in self.best_starts if each.origin == GIVEN), None)

    @cached_property
    def registered(self) -> list[Registration | None]:
        return register_exactly(self.reference, self.meta, self.options)

    def error_at(self, world_from_source: Similarity) -> float:
        return trimmed_mean(feature_errors(self.reference, self.meta, world_from_source), self.options)

    def advance(self, time: float) -> list[Hypothesis]:
        """Takes one round of every hypothesis, and returns those that go on. `time` runs from 0 to 1."""
        options = self.options.optimisation
        for index, each in enumerate(self.hypotheses):
            widest = options.given_blur if each.origin == GIVEN else options.blur
            blur = widest * max(0, 1 - time / options.sharp_from)
            # A hypothesis that has settled waits until the loss has changed enough to move it again.
            if each.settled_at is None or blur < each.settled_at / 2:
                self.hypotheses[index] = descend(self.reference, self.meta, each, blur, self.options)
        if time >= options.final_from and self.hypotheses:
            gain = 1 - min(each.error for each in self.hypotheses)
            bar = 1 - min(gain, options.min_gain * gain) + 1e-9
            self.hypotheses = [each for each in self.hypotheses if each.error <= bar or each.origin == GIVEN]
        self._keep(options.hypotheses if time < options.final_from else options.finalists)
        return self.hypotheses

    def distinct(self, ranked: Sequence[Hypothesis]) -> list[Hypothesis]:
        """Those that do not repeat the place of an earlier one."""

        def tolerance(at: Similarity) -> float:
            return self.options.same_distance * self.reference.carriers.distance(self.meta.placed(at))

        place = attrgetter("world_from_source")
        return distinct(ranked, self.meta.centres, tolerance, self.options.same_degrees, place)

    def _keep(self, count: int) -> None:
        ranked = self.distinct(sorted(self.hypotheses, key=attrgetter("error")))
        self.hypotheses = [each for rank, each in enumerate(ranked) if rank < count or each.origin == GIVEN]

    def stored(self) -> list[list[dict[str, Any]]]:
        """The hypotheses in plain values, as checkpoints hold them."""
        return [[_plain(each) for each in group] for group in (self.hypotheses, self.best_starts)]

    @staticmethod
    def restored(reference: Reference, meta: MetaImage, options: Options, stored: list[list[dict[str, Any]]]) -> Search:
        return Search(reference, meta, options, *([_hypothesis(each) for each in group] for group in stored))


def _plain(each: Hypothesis) -> dict[str, Any]:
    places = [each.start.matrix.tolist(), each.world_from_source.matrix.tolist()]
    state = {"weights": each.weights.tolist(), "error": each.error, "settled_at": each.settled_at}
    return {"origin": each.origin, "places": places, **state}


def _hypothesis(plain: dict[str, Any]) -> Hypothesis:
    start, now = map(Similarity.from_matrix, plain["places"])
    return Hypothesis(plain["origin"], start, now, np.array(plain["weights"]), plain["error"], plain.get("settled_at"))
