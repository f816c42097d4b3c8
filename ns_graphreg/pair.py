"""Registering one splat to another: graphs propose, and rendering decides."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ns_graphreg.agreement import Agreement, agreement
from ns_graphreg.cliques import Hypothesis, hypotheses
from ns_graphreg.graph import SceneGraph
from ns_graphreg.icp import icp
from ns_graphreg.matching import Matches, match_keypoints, match_objects
from ns_graphreg.options import Options
from ns_graphreg.overlap import Overlap
from ns_graphreg.parts import Part
from ns_graphreg.refine import refined
from ns_splat.align.solving import degrees_between, distance_between
from ns_splat.scene.similarity import Similarity

# Views of each part, and the shrink factor of each step. Fewer candidates get to each round.
_GLANCE, _LOOK, _POLISH = (2, (8, 8, 8)), (6, (8, 8, 4, 4, 4)), (10, (4, 2, 2, 2, 1, 1))
_FINALISTS = 3
_SAME = 0.03  # Two similarities that move points less far apart than this share of the size are one answer.
_NEAR_START = (35.0, 0.35)  # degrees, and a share of the size
_LEAST_SUPPORT, _LEAST_SHARE, _MOST_CONFLICT = 0.015, 0.24, 0.45
_DECISIVE = 0.5  # With this share, no further hypotheses are sought.
_RIVAL = 0.75  # of the best one's share
_AS_GOOD = 0.97  # Splats stay where they are if that has this much of the support of the best place.


@dataclass(frozen=True, eq=False)
class Registration:
    fixed_from_moving: Similarity | None
    """None if it was refused."""
    agreement: Agreement | None = None
    matches: Matches | None = None
    """Those that it was found by."""
    reason: str = ""
    ambiguous: bool = False


@dataclass(frozen=True, eq=False)
class _Candidate:
    fixed_from_moving: Similarity
    matches: Matches | None
    agreement: Agreement

    @property
    def merit(self) -> float:
        return self.agreement.share * math.sqrt(self.agreement.support)

    @property
    def credible(self) -> bool:
        found = self.agreement
        return found.support >= _LEAST_SUPPORT and found.share >= _LEAST_SHARE and found.conflict <= _MOST_CONFLICT


@dataclass(frozen=True, eq=False)
class Pair:
    fixed: Part
    moving: Part
    graphs: tuple[SceneGraph, SceneGraph]
    rigid: bool = False
    options: Options = Options()

    def register(self, start: Similarity | None = None) -> Registration:
        """With a `start`, only answers near it count."""
        unmoved = self._tried(Similarity(), None, _LOOK[0], ())
        glanced = [unmoved] if self._near(Similarity(), start) else []
        if start is not None:
            reach = _NEAR_START[1] * start.scale * self.moving.size
            closer = start
            for share in (1 / 4, 1 / 8, 1 / 16, 1 / 32):
                closer = icp(self.fixed, self.moving, closer, share * reach, self.rigid)
            glanced += [self._tried(guess, None, _LOOK[0], (16,) * 4 + _GLANCE[1]) for guess in (start, closer)]
        finalists: list[_Candidate] = []
        for proposed in self._proposals():
            guesses = (self._after_icp(one) for one in proposed if self._near(one.fixed_from_moving, start))
            glanced += [self._tried(one.fixed_from_moving, one.inliers, *_GLANCE) for one in guesses]
            leading = self._distinct(glanced)[:_FINALISTS]
            leading = [one for one in leading if one.merit > leading[0].merit / 5]
            looked = [self._tried(one.fixed_from_moving, one.matches, *_LOOK) for one in leading]
            finalists, glanced = self._distinct([*finalists, *looked]), []
            if finalists and finalists[0].agreement.share >= _DECISIVE:
                break
        polished: list[_Candidate] = []
        for one in finalists:
            promising = one.agreement.share >= _RIVAL * max(_LEAST_SHARE, finalists[0].agreement.share * _RIVAL)
            if promising and not any(self._same(one, other) for other in polished):
                polished.append(self._tried(one.fixed_from_moving, one.matches, *_POLISH))
        return self._verdict(
            [one for one in self._distinct(polished) if self._near(one.fixed_from_moving, start)], start
        )

    def _proposals(self) -> Iterator[list[Hypothesis]]:
        """Those that usually do, and then those for when they have not."""
        (fixed, moving), device, options = self.graphs, self.fixed.gaussians.means.device, self.options

        def found(matches: Matches, count: int) -> list[Hypothesis]:
            return hypotheses(matches, count, self.rigid, options.trims, options.clique)

        objects = match_objects(fixed, moving, options.hops)
        yield found(objects + match_keypoints(fixed.landmarks, moving.landmarks, device), 5) + found(objects, 3)
        yield found(match_keypoints(fixed.shapes, moving.shapes, device), 12)

    def _after_icp(self, hypothesis: Hypothesis) -> Hypothesis:
        found, reach = hypothesis.fixed_from_moving, float(np.median(hypothesis.inliers.fixed.slack))
        for share in (2, 1):
            found = icp(self.fixed, self.moving, found, share * reach, self.rigid)
        return replace(hypothesis, fixed_from_moving=found)

    def _tried(self, guess: Similarity, matches: Matches | None, views: int, factors: tuple[int, ...]) -> _Candidate:
        overlap = Overlap.at(self.fixed, self.moving, guess, views)
        found = refined(overlap, guess, factors if self.options.refine else (), self.rigid)
        judged = agreement(overlap, found, max(4, min(factors, default=4)))
        return _Candidate(found, matches, judged)

    def _verdict(self, ranked: list[_Candidate], start: Similarity | None) -> Registration:
        credible = [one for one in ranked if one.credible]
        if not credible:
            near = "" if start is None else " near the given start"
            return Registration(None, reason=f"no place was found{near} where they show the same surfaces")
        for one in credible:
            if self._stays(one):
                return Registration(Similarity(), one.agreement, one.matches)
        best = credible[0]
        rivals = [one for one in credible if one.agreement.share > _RIVAL * best.agreement.share]
        if start is not None:
            best = min(rivals, key=lambda one: distance_between(one.fixed_from_moving, start, self.moving.probes))
        elif len(rivals) > 1:
            turn = degrees_between(best.fixed_from_moving, rivals[1].fixed_from_moving)
            shift = self._apart(best.fixed_from_moving, rivals[1].fixed_from_moving)
            reason = f"they fit in several ways, two of them {turn:.0f} degrees and {shift:.0%} of its size apart"
            return Registration(None, reason=reason, ambiguous=True)
        return Registration(best.fixed_from_moving, best.agreement, best.matches)

    def _stays(self, found: _Candidate) -> bool:
        if self._apart(found.fixed_from_moving, Similarity()) > _SAME:
            return False
        overlap = Overlap.at(self.fixed, self.moving, Similarity(), _LOOK[0])
        unmoved, moved = (agreement(overlap, place, 2).support for place in (Similarity(), found.fixed_from_moving))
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
