"""Registering one splat to another: graphs propose, and rendering decides."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from ns_graphreg.cliques import CliqueSearch, Hypothesis
from ns_graphreg.graph import SceneGraph
from ns_graphreg.icp import icp
from ns_graphreg.matching import Matches, match_keypoints, match_objects
from ns_graphreg.options import DEFAULTS, Options
from ns_graphreg.parts import Part
from ns_graphreg.resemblance import by_resemblance
from ns_graphreg.trials import LEAST_LIKENESS, LOOK, PROMISING, SAME, Candidate, Effort, Trials
from ns_graphreg.verdict import DECISIVE, Registration, verdict
from ns_splat.align.solving import degrees_between
from ns_splat.files.cache import cached
from ns_splat.scene.similarity import Similarity

_GLANCE, _FROM_AFAR = Effort(2, (8,)), Effort(LOOK.views, (16, 16, 8))
_FINALISTS = 4
_NEAR_START = (35.0, 0.35)  # degrees, and a share of the size


@dataclass(frozen=True, eq=False)
class Pair:
    fixed: Part
    moving: Part
    graphs: tuple[SceneGraph, SceneGraph]
    rigid: bool = False
    options: Options = DEFAULTS

    @torch.inference_mode()
    def register(self, start: Similarity | None = None, hasty: bool = False) -> Registration:
        """With a `start`, only answers near it count. A `hasty` try ends with its first proposals, and must be sure."""
        if start is not None and self.rigid:
            middle = self.moving.probes.mean(axis=0)
            start = Similarity(start.rotation, start.apply(middle) - start.rotation @ middle)
        trials = self._trials
        glanced = [trials.tried(Similarity(), _GLANCE)] if self._near(Similarity(), start) else []
        if start is not None:
            reach = _NEAR_START[1] * start.scale * self.moving.size
            closer = start
            for share in (1 / 4, 1 / 8, 1 / 16, 1 / 32):
                closer = icp(self.fixed, self.moving, closer, share * reach, self.rigid or share > 0.1)
            glanced += [trials.tried(guess, _FROM_AFAR) for guess in (start, closer)]
        finalists: list[Candidate] = []
        for proposed in self._proposals():
            for guess in proposed:
                known = (one.fixed_from_moving for one in glanced if one.agreement.likeness >= DECISIVE)
                if self._near(guess, start) and all(trials.apart(place, guess) > SAME for place in known):
                    glanced.append(trials.tried(guess, _GLANCE))
            for one in trials.distinct(glanced)[:_FINALISTS]:
                bar = max([LEAST_LIKENESS, *(other.agreement.likeness for other in finalists)])
                if one.agreement.likeness > PROMISING * bar and (settled := trials.settled(one, finalists)):
                    finalists = trials.distinct([*finalists, settled])
            glanced = []
            if hasty or (finalists and finalists[0].agreement.likeness >= DECISIVE):
                break
        finalists = [one for one in finalists if self._near(one.fixed_from_moving, start)]
        if hasty and not any(one.credible and one.agreement.likeness >= DECISIVE for one in finalists):
            return Registration(None, reason="their keypoints alone do not confirm a place")
        return verdict(trials, finalists, self._matches, start)

    def remembered(self, start: Similarity | None, hasty: bool) -> Registration:
        """`register`, through the cache, so that a run that was cut off does not try this pair again."""
        parts = [(part.gaussians, part.cameras, bool(part.photos)) for part in (self.fixed, self.moving)]
        inputs = [parts, self.graphs, self.rigid, self.options, start, hasty]
        return Registration.from_arrays(cached("pair-2", inputs, lambda: self.register(start, hasty).arrays()))

    @cached_property
    def _trials(self) -> Trials:
        return Trials(self.fixed, self.moving, self.rigid, self.options.refine)

    @cached_property
    def _matches(self) -> Matches:
        (fixed, moving), device = self.graphs, self.fixed.gaussians.means.device
        objects = match_objects(fixed, moving, self.options.hops)
        return objects + match_keypoints(fixed.landmarks, moving.landmarks, device)

    def _proposals(self) -> Iterator[list[Similarity]]:
        """Those that usually do, and then those for when they have not."""
        (fixed, moving), device, options = self.graphs, self.fixed.gaussians.means.device, self.options

        def search(matches: Matches) -> CliqueSearch:
            return CliqueSearch(matches, self.rigid, options.trims, options.clique)

        objects = search(self._matches[self._matches.of_objects])
        tried = objects.best(2)
        yield [self._after_icp(one, (1.0,)) for one in search(self._matches).best(5) + tried]
        further = [one for one in objects.best(12) if all(one is not other for other in tried)]
        yield [self._after_icp(one, (1.0,)) for one in further]  # Equal chairs give many cliques.
        many = search(match_keypoints(fixed.shapes, moving.shapes, device)).best(30)
        yield [
            self._after_icp(one, (1.5, 0.7, 0.7, 0.3)) for one in by_resemblance(fixed.shapes, moving.shapes, many)[:5]
        ]

    def _after_icp(self, hypothesis: Hypothesis, reaches: tuple[float, ...]) -> Similarity:
        """With a long reach the scale is held, or the splat would shrink into the overlap."""
        guess, slack = hypothesis.fixed_from_moving, float(np.median(hypothesis.inliers.fixed.slack))
        for reach in reaches:
            guess = icp(self.fixed, self.moving, guess, reach * slack, self.rigid or reach > 1)
        return guess

    def _near(self, guess: Similarity, start: Similarity | None) -> bool:
        return start is None or (
            degrees_between(start, guess) < _NEAR_START[0] and self._trials.apart(start, guess) < _NEAR_START[1]
        )
