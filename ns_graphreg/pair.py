"""Registering one splat to another: graphs propose, and rendering decides."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ns_graphreg.agreement import Agreement, agreement
from ns_graphreg.cliques import Hypothesis, agreeing, consensus, hypotheses
from ns_graphreg.graph import SceneGraph
from ns_graphreg.icp import icp
from ns_graphreg.matching import Matches, match_keypoints, match_objects
from ns_graphreg.options import DEFAULTS, Options
from ns_graphreg.overlap import Overlap
from ns_graphreg.parts import Part
from ns_graphreg.refine import loosest, refined
from ns_graphreg.resemblance import by_resemblance
from ns_splat.align.solving import degrees_between, distance_between
from ns_splat.scene.similarity import Similarity

# Views of each part, and the shrink factors of the pictures. Fewer candidates get to each round.
_GLANCE, _LOOK, _POLISH = (2, (8,)), (6, (8, 4)), (8, (4, 2, 1))
_AVERAGE = (14, (8, 8, 4, 2))  # Splats that agree less may be warped, and then many views must have a say.
_STEPS = {16: 4, 8: 4, 4: 3, 2: 2, 1: 1}
_ROUNDS, _FINALISTS = 7, 4
_BLURRED = 0.7  # Finer pictures that keep less than this of the likeness show more noise or warp than detail.
_SAME, _AT_REST = 0.03, 0.005  # How far apart two similarities put the points, as a share of the size.
_NEAR_START = (35.0, 0.35)  # degrees, and a share of the size
_LEAST_EXTENT, _LEAST_LIKENESS = 0.03, 0.3
_CONFLICT = (0.3, 0.6)  # Above the first, more likeness is needed. Above the second, none is enough.
_DECISIVE = 0.55  # With this likeness, no further hypotheses are sought.
_UNWARPED = 0.45  # Below this, rendering may have settled on one corner of a splat that drifts.
_SHARP = 0.75  # With this, it is near enough for the polish.
_SHAKE, _LOOSE = (5.0, 0.05), 0.92  # So many degrees or this share of the size must cost more of the likeness.
_PROMISING, _RIVAL = 0.5, 0.8  # of the likeness to beat
_AS_GOOD = 0.97  # Splats stay where they are if that has this much of the likeness of the best place.


@dataclass(frozen=True, eq=False)
class Registration:
    fixed_from_moving: Similarity | None
    """None if it was refused."""
    agreement: Agreement | None = None
    matches: Matches | None = None
    """Those of objects and keypoints that agree with it."""
    reason: str = ""
    ambiguous: bool = False


@dataclass(frozen=True, eq=False)
class _Candidate:
    fixed_from_moving: Similarity
    agreement: Agreement
    loose: bool = False

    @property
    def merit(self) -> float:
        return self.agreement.likeness * self.agreement.extent**0.25

    @property
    def credible(self) -> bool:
        found = self.agreement
        needed = _LEAST_LIKENESS + max(0.0, found.conflict - _CONFLICT[0]) / 2
        return found.extent >= _LEAST_EXTENT and found.likeness >= needed and found.conflict <= _CONFLICT[1]


@dataclass(frozen=True, eq=False)
class Pair:
    fixed: Part
    moving: Part
    graphs: tuple[SceneGraph, SceneGraph]
    rigid: bool = False
    options: Options = DEFAULTS

    def register(self, start: Similarity | None = None) -> Registration:
        """With a `start`, only answers near it count."""
        if start is not None and self.rigid:
            middle = self.moving.probes.mean(axis=0)
            start = Similarity(start.rotation, start.apply(middle) - start.rotation @ middle)
        glanced = [self._tried(Similarity(), *_GLANCE)] if self._near(Similarity(), start) else []
        if start is not None:
            reach = _NEAR_START[1] * start.scale * self.moving.size
            closer = start
            for share in (1 / 4, 1 / 8, 1 / 16, 1 / 32):
                closer = icp(self.fixed, self.moving, closer, share * reach, self.rigid or share > 0.1)
            glanced += [self._tried(guess, _LOOK[0], (16, 16, 8)) for guess in (start, closer)]
        finalists: list[_Candidate] = []
        for proposed in self._proposals():
            glanced += [self._tried(guess, *_GLANCE) for guess in proposed if self._near(guess, start)]
            for one in self._distinct(glanced)[:_FINALISTS]:
                bar = max([_LEAST_LIKENESS, *(other.agreement.likeness for other in finalists)])
                if one.agreement.likeness > _PROMISING * bar and (settled := self._settled(one, finalists)):
                    finalists = self._distinct([*finalists, settled])
            glanced = []
            if finalists and finalists[0].agreement.likeness >= _DECISIVE:
                break
        return self._verdict([one for one in finalists if self._near(one.fixed_from_moving, start)], start)

    @cached_property
    def _matches(self) -> Matches:
        (fixed, moving), device = self.graphs, self.fixed.gaussians.means.device
        objects = match_objects(fixed, moving, self.options.hops)
        return objects + match_keypoints(fixed.landmarks, moving.landmarks, device)

    def _proposals(self) -> Iterator[list[Similarity]]:
        """Those that usually do, and then those for when they have not."""
        (fixed, moving), device, options = self.graphs, self.fixed.gaussians.means.device, self.options

        def found(matches: Matches, count: int) -> list[Hypothesis]:
            return hypotheses(matches, count, self.rigid, options.trims, options.clique)

        objects = self._matches[self._matches.of_objects]
        yield [self._after_icp(one, (1.0,)) for one in found(self._matches, 5) + found(objects, 2)]
        yield [self._after_icp(one, (1.0,)) for one in found(objects, 12)[2:]]  # Equal chairs give many cliques.
        many = found(match_keypoints(fixed.shapes, moving.shapes, device), 30)
        yield [
            self._after_icp(one, (1.5, 0.7, 0.7, 0.3)) for one in by_resemblance(fixed.shapes, moving.shapes, many)[:5]
        ]

    def _after_icp(self, hypothesis: Hypothesis, reaches: tuple[float, ...]) -> Similarity:
        """With a long reach the scale is held, or the splat would shrink into the overlap."""
        guess, slack = hypothesis.fixed_from_moving, float(np.median(hypothesis.inliers.fixed.slack))
        for reach in reaches:
            guess = icp(self.fixed, self.moving, guess, reach * slack, self.rigid or reach > 1)
        return guess

    def _tried(self, guess: Similarity, views: int, factors: tuple[int, ...]) -> _Candidate:
        """Refined from coarse to fine, and judged at the size where it looks best."""
        overlap = Overlap.at(self.fixed, self.moving, guess, views)
        judged: list[Agreement] = []
        for factor in factors:
            finer, twins = refined(overlap, guess, factor, _STEPS[factor] if self.options.refine else 0, self.rigid)
            judged.append(agreement(overlap, twins))
            if judged[-1].likeness < _BLURRED * max(one.likeness for one in judged):
                break
            guess = finer
        return _Candidate(guess, max(judged, key=lambda one: one.likeness))

    def _settled(self, candidate: _Candidate, known: list[_Candidate]) -> _Candidate | None:
        """Refined until it rests. None if it does not, or if it runs into a known one."""
        for _ in range(_ROUNDS):
            if any(self._same(candidate, other) and other.credible for other in known):
                break
            before, candidate = candidate, self._tried(candidate.fixed_from_moving, *_LOOK)
            if candidate.agreement.likeness > _SHARP:
                return candidate
            if candidate.agreement.likeness < _PROMISING * _LEAST_LIKENESS:
                break
            if self._apart(before.fixed_from_moving, candidate.fixed_from_moving) < _AT_REST:
                better = self._shaken(candidate.fixed_from_moving)
                if better is None or better is candidate.fixed_from_moving:
                    return replace(candidate, loose=better is None)
                candidate = replace(candidate, fixed_from_moving=better)
        return None

    def _shaken(self, found: Similarity) -> Similarity | None:
        """A better place nearby if there is one, None if a clearly different place is as good, and else `found`.

        Where the overlap is a strip or a plain curve, steps stall although the place is still open along it.
        """
        overlap = Overlap.at(self.fixed, self.moving, found, _LOOK[0])

        def likeness(place: Similarity) -> float:
            return sum(agreement(overlap, overlap.twins(place, factor)).likeness for factor in _LOOK[1])

        if not overlap.views:
            return None
        changed = loosest(overlap, found, list(overlap.twins(found, _LOOK[1][-1])), self.rigid)
        slight = changed(0.01)
        amount = 0.01 / max(degrees_between(found, slight) / _SHAKE[0], self._apart(found, slight) / _SHAKE[1])
        tight = icp(self.fixed, self.moving, found, _AT_REST * found.scale * self.moving.size, self.rigid)
        places = [changed(amount), changed(-amount), tight]
        here, *there = map(likeness, [found, *places])
        if max(there) > here / _AS_GOOD:
            return places[there.index(max(there))]
        return None if max(there[:2]) > _LOOSE * here else found

    def _verdict(self, ranked: list[_Candidate], start: Similarity | None) -> Registration:
        near = "" if start is None else " near the given start"
        credible = [one for one in ranked if one.credible]
        rivals = [one for one in credible if one.agreement.likeness > _RIVAL * credible[0].agreement.likeness]
        if not rivals:
            return Registration(None, reason=f"no place was found{near} where they show the same surfaces")
        best = min(rivals, key=lambda one: self._apart(start or Similarity(), one.fixed_from_moving))
        unmoved = self._apart(best.fixed_from_moving, Similarity()) < _SAME
        if len(rivals) > 1 and start is None and not unmoved:
            one, other = (rival.fixed_from_moving for rival in rivals[:2])
            apart = f"{degrees_between(one, other):.0f} degrees and {self._apart(one, other):.0%} of its size apart"
            return Registration(None, reason=f"they fit in several ways, two of them {apart}", ambiguous=True)
        if best.loose:
            return Registration(None, reason="what they share is too narrow or too plain to fix it", ambiguous=True)
        effort = _POLISH if best.agreement.likeness > _DECISIVE else _AVERAGE
        found = self._tried(best.fixed_from_moving, *effort).fixed_from_moving
        if best.agreement.likeness < _UNWARPED and (
            middle := consensus(self._matches, found, self.fixed.size, self.rigid)
        ):
            overlap = Overlap.at(self.fixed, self.moving, middle, _LOOK[0])
            if agreement(overlap, overlap.twins(middle, 8)).likeness > _BLURRED * best.agreement.likeness:
                found = middle
        found = Similarity() if unmoved and self._as_good_unmoved(found) else found
        return Registration(found, best.agreement, self._matches[agreeing(self._matches, found)])

    def _as_good_unmoved(self, found: Similarity) -> bool:
        overlap = Overlap.at(self.fixed, self.moving, Similarity(), _LOOK[0])
        unmoved, moved = (agreement(overlap, overlap.twins(place, 2)).likeness for place in (Similarity(), found))
        return unmoved >= _AS_GOOD * moved

    def _distinct(self, candidates: Iterable[_Candidate]) -> list[_Candidate]:
        """The best first."""
        kept: list[_Candidate] = []
        for one in sorted(candidates, key=lambda one: -one.merit):
            if not any(self._same(one, other) for other in kept):
                kept.append(one)
        return kept

    def _same(self, first: _Candidate, second: _Candidate) -> bool:
        return self._apart(first.fixed_from_moving, second.fixed_from_moving) < _SAME

    def _near(self, guess: Similarity, start: Similarity | None) -> bool:
        return start is None or (
            degrees_between(start, guess) < _NEAR_START[0] and self._apart(start, guess) < _NEAR_START[1]
        )

    def _apart(self, first: Similarity, second: Similarity) -> float:
        return distance_between(first, second, self.moving.probes) / (first.scale * self.moving.size)
