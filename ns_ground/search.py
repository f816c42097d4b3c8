"""One collection's hypotheses, from their starts until one is left."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ns_ground.descent import Hypothesis, descend, feature_errors, photo_weights, trimmed_mean
from ns_ground.drawing import distance_to
from ns_ground.options import Options
from ns_ground.polish import COARSE, FINE, polish
from ns_ground.reference import Reference
from ns_ground.sample import Sample
from ns_ground.solvers import same_place
from ns_ground.starts import find_starts, starts_near
from ns_ground.verdict import Evidence, examine, judge
from ns_splat.scene.similarity import Similarity

GIVEN, NEAR_GIVEN = "given", "near the given"
_KEPT, _FINALISTS = 6, 3
_HEAT = 0.25  # The share of the rounds after which only finalists go on.
_HOPELESS = 0.5  # A finalist gains at least this share of what the best gains over rendering nothing.
_SHARP = 0.75  # The share of the rounds after which nothing is blurred.
_BLUR, _GIVEN_BLUR = 1.0, 3.0  # patches, in the first round


@dataclass
class Search:
    reference: Reference
    sample: Sample
    options: Options
    hypotheses: list[Hypothesis]
    """Best first."""
    favourites: list[Hypothesis]
    """Each kind's first start. Where the reference reaches few of the photos, the feature loss can lose these."""

    @staticmethod
    def begin(reference: Reference, sample: Sample, options: Options, given: Similarity | None = None) -> Search:
        starts = find_starts(reference, sample, options)
        if given is not None:
            starts |= {GIVEN: [given], NEAR_GIVEN: starts_near(reference, sample, given, options.seed)}
        proposed = [
            [Hypothesis(kind, at, at, error=trimmed_mean(feature_errors(reference, sample, at))) for at in places]
            for kind, places in starts.items()
        ]
        everything = [each for kind in proposed for each in kind]
        search = Search(reference, sample, options, everything, [kind[0] for kind in proposed if kind])
        search._keep(_KEPT)
        return search

    @property
    def given(self) -> Similarity | None:
        return next((each.start for each in self.favourites if each.origin == GIVEN), None)

    def advance(self, time: float) -> None:
        """One round of every hypothesis. `time` runs from 0 to 1."""
        for index, each in enumerate(self.hypotheses):
            blur = (_GIVEN_BLUR if each.origin == GIVEN else _BLUR) * max(0.0, 1 - time / _SHARP)
            self.hypotheses[index] = descend(self.reference, self.sample, each, blur, self.options)
        if time >= _HEAT and self.hypotheses:
            gain = 1 - min(each.error for each in self.hypotheses)
            bar = 1 - min(gain, _HOPELESS * gain) + 1e-9
            self.hypotheses = [each for each in self.hypotheses if each.error <= bar or each.origin == GIVEN]
        self._keep(_KEPT if time < _HEAT else _FINALISTS)

    def finish(self) -> tuple[Evidence | None, str | None]:
        """The best place, and why it is refused, if it is."""
        reference, sample = self.reference, self.sample
        places = [
            examine(reference, sample, each, polish(reference, sample, each.world_from_source, COARSE))
            for each in self.hypotheses + self.favourites
        ]
        best, reason = judge(places, sample, self.given)
        if best is not None and reason is None:
            best = examine(reference, sample, best.hypothesis, polish(reference, sample, best.world_from_source, FINE))
        if best is not None and not len(best.hypothesis.weights):  # A favourite has taken no round.
            weights = photo_weights(best.errors, self.options.trimming)
            best = replace(best, hypothesis=replace(best.hypothesis, weights=weights))
        return best, reason

    def stored(self) -> list[list[dict[str, Any]]]:
        """For `restored`, in plain values."""
        return [[_plain(each) for each in group] for group in (self.hypotheses, self.favourites)]

    @staticmethod
    def restored(reference: Reference, sample: Sample, options: Options, stored: list[list[dict[str, Any]]]) -> Search:
        return Search(reference, sample, options, *([_hypothesis(each) for each in group] for group in stored))

    def _keep(self, count: int) -> None:
        ranked = sorted(self.hypotheses, key=lambda each: each.error)
        self.hypotheses = [each for at, each in enumerate(self._distinct(ranked)) if at < count or each.origin == GIVEN]

    def _distinct(self, ranked: list[Hypothesis]) -> list[Hypothesis]:
        kept: list[Hypothesis] = []
        for each in ranked:
            length = distance_to(self.reference.gaussians, self.sample.placed(each.world_from_source))
            if not any(same_place(each.world_from_source, k.world_from_source, self.sample.eyes, length) for k in kept):
                kept.append(each)
        return kept


def _plain(each: Hypothesis) -> dict[str, Any]:
    places = [each.start.matrix.tolist(), each.world_from_source.matrix.tolist()]
    return {"origin": each.origin, "places": places, "weights": each.weights.tolist(), "error": each.error}


def _hypothesis(plain: dict[str, Any]) -> Hypothesis:
    start, now = map(Similarity.from_matrix, plain["places"])
    return Hypothesis(plain["origin"], start, now, np.array(plain["weights"]), plain["error"])
