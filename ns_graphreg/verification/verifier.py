"""Refining the poses that are proposed for a pair, until each comes to rest or proves wrong."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ns_graphreg.matching.hypotheses import align_centres
from ns_graphreg.parts import Part
from ns_graphreg.thresholds import PairOptions, VerifyOptions
from ns_graphreg.verification.agreement import Agreement, agreement, ncc_at
from ns_graphreg.verification.overlap import Overlap
from ns_graphreg.verification.refinement import refine, weakest_direction
from ns_splat.align.distances import degrees_between, distance_between, distinct
from ns_splat.scene.similarity import Similarity


class Pyramid(NamedTuple):
    """A coarse-to-fine refinement: the views of each part, and the factors by which they are shrunk in turn."""

    views: int
    factors: tuple[int, ...]


_SCREENING = Pyramid(2, (8,))
_FROM_AFAR = Pyramid(6, (16, 16, 8))
_ROUND = Pyramid(6, (8, 4))
_STEPS = {16: 4, 8: 4, 4: 3, 2: 2, 1: 1}  # Gauss-Newton steps at each factor


@dataclass(frozen=True, eq=False)
class Candidate:
    """A refined `fixed_from_moving`, and how well the splats agree there."""

    pose: Similarity
    agreement: Agreement
    degenerate: bool = False
    """Whether a clearly different pose nearby is as good."""

    @property
    def ncc(self) -> float:
        return self.agreement.ncc

    @property
    def merit(self) -> float:
        """What candidates are ranked by: the NCC, and a little for the area that it holds on."""
        return self.ncc * self.agreement.coverage**0.25

    def is_credible(self, limits: VerifyOptions) -> bool:
        conflict = self.agreement.conflict
        needed = limits.min_ncc + max(0.0, conflict - limits.conflict[0])
        return self.agreement.coverage >= limits.min_coverage and self.ncc >= needed and conflict <= limits.conflict[1]


@dataclass(eq=False)
class Verifier:
    """Collects the candidates of one pair. With a `start`, only poses near it count."""

    fixed: Part
    moving: Part
    options: PairOptions
    start: Similarity | None = None
    candidates: list[Candidate] = field(default_factory=list)
    """The poses that came to rest, best first."""
    _screened: list[Candidate] = field(default_factory=list)

    @property
    def limits(self) -> VerifyOptions:
        return self.options.verification

    @property
    def decided(self) -> bool:
        return any(one.ncc >= self.limits.decisive_ncc for one in self.credible[:1])

    @property
    def credible(self) -> list[Candidate]:
        """The candidates that are good enough to be accepted, best first."""
        return [one for one in self.candidates if one.is_credible(self.limits) and self._near_start(one.pose)]

    def screen_priors(self) -> None:
        """Adds the poses that need no graph to the next batch: the splats as they lie, and the start."""
        if self._near_start(Similarity()):
            self._screened.append(self.refined(Similarity(), _SCREENING))
        if self.start is not None:
            reach = self.limits.near_start[1] * self.start.scale * self.moving.size
            closer = self.start
            for share in (1 / 4, 1 / 8, 1 / 16, 1 / 32):
                closer = align_centres(
                    self.fixed, self.moving, closer, share * reach, self.options.rigid or share > 0.1
                )
            self._screened += [self.refined(pose, _FROM_AFAR) for pose in (self.start, closer)]

    def refine(self, poses: list[Similarity]) -> None:
        """Screens a batch of poses in small renders, and refines the best few into `candidates`."""
        for pose in filter(self._near_start, poses):
            known = (one.pose for one in self._screened if one.ncc >= self.limits.decisive_ncc)
            if not any(self.same(other, pose) for other in known):
                self._screened.append(self.refined(pose, _SCREENING))
        for one in self._ranked(self._screened)[: self.limits.finalists]:
            bar = max([self.limits.min_ncc, *(other.ncc for other in self.candidates)])
            if one.ncc > self.limits.promising * bar and (converged := self._converged(one)):
                self.candidates = self._ranked([*self.candidates, converged])
        self._screened = []

    def refined(self, pose: Similarity, pyramid: Pyramid) -> Candidate:
        """The pose refined from coarse to fine, and judged at the size where it looks best."""
        overlap = self.overlap(pose, pyramid.views)
        judged: list[Agreement] = []
        for factor in pyramid.factors:
            steps = _STEPS[factor] if self.options.ablation.refine else 0
            finer, renders = refine(overlap, pose, factor, steps, self.options.rigid)
            judged.append(agreement(overlap, renders))
            if judged[-1].ncc < self.limits.blurred * max(one.ncc for one in judged):
                break
            pose = finer
        return Candidate(pose, max(judged, key=lambda one: one.ncc))

    def overlap(self, pose: Similarity, views: int = _ROUND.views) -> Overlap:
        return Overlap.at(self.fixed, self.moving, pose, views, self.options.rendering)

    def distance(self, first: Similarity, second: Similarity) -> float:
        """How far apart two poses put the moving splat, as a share of its size."""
        return distance_between(first, second, self.moving.probes) / (first.scale * self.moving.size)

    def same(self, first: Similarity, second: Similarity) -> bool:
        return self.distance(first, second) < self.limits.same_pose

    def _near_start(self, pose: Similarity) -> bool:
        degrees, distance = self.limits.near_start
        start = self.start
        return start is None or (degrees_between(start, pose) < degrees and self.distance(start, pose) < distance)

    def _ranked(self, candidates: list[Candidate]) -> list[Candidate]:
        ranked = sorted(candidates, key=lambda one: -one.merit)
        tolerance = self.limits.same_pose * self.moving.size
        return distinct(ranked, self.moving.probes, lambda pose: tolerance * pose.scale, pose_of=lambda one: one.pose)

    def _converged(self, candidate: Candidate) -> Candidate | None:
        """The candidate refined until it rests. None if it does not, or if it runs into a known one."""
        for _ in range(self.limits.rounds):
            before = candidate.pose
            if any(self.same(before, other.pose) and other.is_credible(self.limits) for other in self.candidates):
                break
            candidate = self.refined(before, _ROUND)
            if candidate.ncc > self.limits.sharp_ncc:
                return candidate
            if candidate.ncc < self.limits.promising * self.limits.min_ncc:
                break
            if self.distance(before, candidate.pose) < self.limits.at_rest:
                better, degenerate = self._perturb(candidate.pose)
                if better is None:
                    return replace(candidate, degenerate=degenerate)
                candidate = replace(candidate, pose=better)
        return None

    def _perturb(self, pose: Similarity) -> tuple[Similarity | None, bool]:
        """A better pose nearby, if there is one; and whether a clearly different pose is as good.

        Where the overlap is a strip or a plain curve, steps stall although the pose is still open along it.
        """
        overlap = self.overlap(pose)
        if not overlap.views:
            return None, True
        renders = [overlap.render(pose, factor) for factor in _ROUND.factors]
        changed = weakest_direction(overlap, pose, renders[-1], self.options.rigid)
        degrees, distance = self.limits.perturbation
        slight = changed(0.01)
        amount = 0.01 / max(degrees_between(pose, slight) / degrees, self.distance(pose, slight) / distance)
        reach = self.limits.at_rest * pose.scale * self.moving.size
        others = (
            changed(amount),
            changed(-amount),
            align_centres(self.fixed, self.moving, pose, reach, self.options.rigid),
        )
        here = sum(agreement(overlap, some).ncc for some in renders)
        there = [sum(ncc_at(overlap, other, factor) for factor in _ROUND.factors) for other in others]
        better = others[there.index(max(there))] if max(there) > here / self.limits.as_good else None
        return better, max(there[:2]) > self.limits.perturbed_ncc * here
