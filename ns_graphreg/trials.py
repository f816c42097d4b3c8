"""Trying places for one splat on another: each is refined by rendering, until it rests or proves wrong."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ns_graphreg.agreement import Agreement, agreement
from ns_graphreg.icp import icp
from ns_graphreg.overlap import Overlap
from ns_graphreg.parts import Part
from ns_graphreg.refine import loosest, refined
from ns_splat.align.solving import degrees_between, distance_between
from ns_splat.scene.similarity import Similarity


class Effort(NamedTuple):
    views: int
    """Of each part."""
    factors: tuple[int, ...]
    """By which the pictures are shrunk, in turn."""


LOOK = Effort(6, (8, 4))
BLURRED = 0.7  # Finer pictures that keep less than this of the likeness show more noise or warp than detail.
SAME, _AT_REST = 0.03, 0.005  # How far apart two similarities put the points, as a share of the size.
LEAST_LIKENESS, _LEAST_EXTENT = 0.3, 0.03
PROMISING = 0.5  # of the likeness to beat
AS_GOOD = 0.97  # A place stands if it has this much of the likeness of the best one near it.
_STEPS = {16: 4, 8: 4, 4: 3, 2: 2, 1: 1}
_ROUNDS = 7
_CONFLICT = (0.3, 0.6)  # Above the first, more likeness is needed. Above the second, none is enough.
SHARP = 0.75  # With this likeness, it is near enough for the polish.
_SHAKE, _LOOSE = (5.0, 0.05), 0.92  # So many degrees or this share of the size must cost more of the likeness.


@dataclass(frozen=True, eq=False)
class Candidate:
    fixed_from_moving: Similarity
    agreement: Agreement
    loose: bool = False
    """Whether a clearly different place nearby is as good."""

    @property
    def merit(self) -> float:
        return self.agreement.likeness * self.agreement.extent**0.25

    @property
    def credible(self) -> bool:
        found = self.agreement
        needed = LEAST_LIKENESS + max(0.0, found.conflict - _CONFLICT[0]) / 2
        return found.extent >= _LEAST_EXTENT and found.likeness >= needed and found.conflict <= _CONFLICT[1]


@dataclass(frozen=True, eq=False)
class Trials:
    fixed: Part
    moving: Part
    rigid: bool
    refine: bool

    def tried(self, guess: Similarity, effort: Effort) -> Candidate:
        """Refined from coarse to fine, and judged at the size where it looks best."""
        overlap = self.overlap(guess, effort.views)
        judged: list[Agreement] = []
        for factor in effort.factors:
            finer, twins = refined(overlap, guess, factor, _STEPS[factor] if self.refine else 0, self.rigid)
            judged.append(agreement(overlap, twins))
            if judged[-1].likeness < BLURRED * max(one.likeness for one in judged):
                break
            guess = finer
        return Candidate(guess, max(judged, key=lambda one: one.likeness))

    def settled(self, candidate: Candidate, known: list[Candidate]) -> Candidate | None:
        """Refined until it rests. None if it does not, or if it runs into a known one."""
        for _ in range(_ROUNDS):
            if any(self._same(candidate, other) and other.credible for other in known):
                break
            before, candidate = candidate, self.tried(candidate.fixed_from_moving, LOOK)
            if candidate.agreement.likeness > SHARP:
                return candidate
            if candidate.agreement.likeness < PROMISING * LEAST_LIKENESS:
                break
            if self.apart(before.fixed_from_moving, candidate.fixed_from_moving) < _AT_REST:
                better, loose = self._shaken(candidate.fixed_from_moving)
                if better is None:
                    return replace(candidate, loose=loose)
                candidate = replace(candidate, fixed_from_moving=better)
        return None

    def distinct(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """The best first."""
        kept: list[Candidate] = []
        for one in sorted(candidates, key=lambda one: -one.merit):
            if not any(self._same(one, other) for other in kept):
                kept.append(one)
        return kept

    def overlap(self, fixed_from_moving: Similarity, views: int = LOOK.views) -> Overlap:
        return Overlap.at(self.fixed, self.moving, fixed_from_moving, views)

    def apart(self, first: Similarity, second: Similarity) -> float:
        return distance_between(first, second, self.moving.probes) / (first.scale * self.moving.size)

    def _same(self, first: Candidate, second: Candidate) -> bool:
        return self.apart(first.fixed_from_moving, second.fixed_from_moving) < SAME

    def _shaken(self, found: Similarity) -> tuple[Similarity | None, bool]:
        """A better place nearby, if there is one; and whether a clearly different place is as good.

        Where the overlap is a strip or a plain curve, steps stall although the place is still open along it.
        """
        overlap = self.overlap(found)
        if not overlap.views:
            return None, True
        twins = [list(overlap.twins(found, factor)) for factor in LOOK.factors]
        changed = loosest(overlap, found, twins[-1], self.rigid)
        slight = changed(0.01)
        amount = 0.01 / max(degrees_between(found, slight) / _SHAKE[0], self.apart(found, slight) / _SHAKE[1])
        tight = icp(self.fixed, self.moving, found, _AT_REST * found.scale * self.moving.size, self.rigid)
        places = [changed(amount), changed(-amount), tight]
        here = sum(agreement(overlap, some).likeness for some in twins)
        there = [sum(likeness(overlap, place, factor) for factor in LOOK.factors) for place in places]
        better = places[there.index(max(there))] if max(there) > here / AS_GOOD else None
        return better, max(there[:2]) > _LOOSE * here


def likeness(overlap: Overlap, fixed_from_moving: Similarity, factor: int) -> float:
    return agreement(overlap, overlap.twins(fixed_from_moving, factor)).likeness
