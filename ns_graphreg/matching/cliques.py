"""From candidate matches to a few poses, by maximum cliques of the compatibility graph and Umeyama's fit."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ns_graphreg.matching.candidates import Matches
from ns_graphreg.matching.maximum_clique import maximum_clique
from ns_graphreg.matching.trims import Trims
from ns_graphreg.thresholds import MatchOptions, PairOptions
from ns_splat.align.closed_form import fit_similarity
from ns_splat.scene.similarity import Similarity


@dataclass(frozen=True, eq=False)
class Hypothesis:
    fixed_from_moving: Similarity
    inliers: Matches
    icp_reaches: tuple[float, ...] = (1.0,)
    """The reaches of the ICP runs that are to follow, in the inliers' tolerances."""


class CliqueSearch:
    """Grows cliques from the most promising matches. Asked for more hypotheses, it goes on where it was."""

    def __init__(self, matches: Matches, options: PairOptions) -> None:
        self._matches = matches
        self._options = options
        self._found: list[Hypothesis] = []
        self._promise = np.full(len(matches), -1.0)
        self._explained = np.zeros(len(matches), bool)
        self._seeds = 0
        if len(matches) < options.matching.min_inliers:
            return
        if not options.ablation.trims:  # All are then compatible, and form one clique.
            self._add(matches)
            return
        self._trims = Trims(matches, options.rigid, options.matching)
        # A match far from the others gets many votes by chance, but its voters do not agree with each other.
        for seed in self._trims.votes.topk(min(options.matching.screened_seeds, len(matches))).indices.tolist():
            links = self._trims.around(seed)[1].float()
            self._promise[seed] = float((links @ links * links).max()) if len(links) else -1

    def best(self, count: int) -> list[Hypothesis]:
        """At most `count` hypotheses that rest on different matches, those with the most inliers first."""
        options = self._options.matching
        while self._seeds < options.seeds_per_hypothesis * count and len(self._found) < 2 * count:
            if not (self._promise >= options.min_inliers - 3).any():
                break
            self._seeds += 1
            seed = int(self._promise.argmax())
            members, compatible = (array.numpy() for array in self._trims.around(seed))
            if self._options.ablation.clique:
                members = members[maximum_clique(compatible, options.max_branches)]
            members = np.append(members, seed)
            self._promise[members] = -1
            self._add(self._matches[members])
        return sorted(self._found, key=lambda hypothesis: -len(hypothesis.inliers))[:count]

    def _add(self, clique: Matches) -> None:
        """Fits a pose to the clique, and then to all matches that agree. Too few do if the clique is mirrored."""
        with suppress(ValueError):
            for _ in range(3):
                pose = _fit(clique, self._options.rigid)
                inliers = agreeing(self._matches, pose, self._options.matching)
                clique = self._matches[inliers]
            if len(clique) >= self._options.matching.min_inliers:
                if 2 * self._explained[inliers].sum() < len(clique):
                    self._found.append(Hypothesis(pose, clique))
                    self._explained |= inliers
                self._promise[inliers] = -1


def agreeing(matches: Matches, fixed_from_moving: Similarity, options: MatchOptions) -> NDArray[np.bool_]:
    """Which matches are inliers of a pose, in position, size and direction."""
    fixed, moving = matches.fixed, matches.moving
    gaps = np.linalg.norm(fixed_from_moving.apply(moving.positions) - fixed.positions, axis=1)
    turned = moving.directions @ fixed_from_moving.rotation.T
    return (
        (gaps < 1.5 * np.hypot(fixed.tolerances, fixed_from_moving.scale * moving.tolerances))
        & (np.abs(np.log(fixed.sizes / (fixed_from_moving.scale * moving.sizes))) < options.size_tolerance)
        & (np.linalg.norm(turned - fixed.directions, axis=2).max(axis=1) < 1)
    )


def _fit(matches: Matches, rigid: bool) -> Similarity:
    weights = matches.fixed.tolerances**-2
    return fit_similarity(matches.moving.positions, matches.fixed.positions, weights, "rigid" if rigid else "symmetric")
