"""From candidate matches to a few similarities, by maximum cliques of the TRIMs compatibility graph.

Two right matches span a length in each splat, and the ratio of the lengths is the scale. That is unknown, so each
search starts at one match, and takes the ratio that most of the others agree on.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ns_graphreg.branching import maximum_clique
from ns_graphreg.matching import Matches
from ns_graphreg.nodes import Nodes
from ns_splat.align.solving import umeyama
from ns_splat.scene.similarity import Similarity

_MAX_RATIO = 100.0  # from the commonest one. The units may be any.
_TRIMS = 0.02  # The tolerance of a ratio's logarithm, beyond the nodes' slack.
_BIN, _CHANCE_BINS = 0.03, 21
_SIZES, _COSINES = 0.6, 0.45  # The tolerances of a node's log size, and of an angle's cosine.
_SCREENED, _NEIGHBOURS = 500, 200
_SEEDS = 6  # for each hypothesis that is wanted
_FEWEST = 4
_DRIFT, _ROUGHLY = 0.035, 2.5  # a share of the size; a ratio of counts


@dataclass(frozen=True, eq=False)
class Hypothesis:
    fixed_from_moving: Similarity
    inliers: Matches


class CliqueSearch:
    """Asked for more hypotheses, it goes on where it was. Each costs at most `_SEEDS` cliques, of bounded time."""

    def __init__(self, matches: Matches, rigid: bool, trims: bool = True, clique: bool = True) -> None:
        self._matches, self._rigid, self._clique = matches, rigid, clique
        self._found: list[Hypothesis] = []
        self._promise, self._explained, self._seeds = np.full(len(matches), -1.0), np.zeros(len(matches), bool), 0
        if len(matches) < _FEWEST:
            return
        if not trims:  # All are then compatible, and form one clique.
            self._found = _fitted(matches, np.arange(len(matches)), rigid)
            return
        self._ratios, self._tolerances, self._alike = _measurements(matches)
        self._scales, votes = _agreed_scales(self._ratios, self._alike & (self._tolerances < 0.3), rigid)
        # A match far from the others gets many votes by chance, but its voters do not agree with each other.
        for seed in votes.topk(min(_SCREENED, len(matches))).indices.tolist():
            links = self._around(seed)[1].float()
            self._promise[seed] = float((links @ links * links).max()) if len(links) else -1

    def best(self, count: int) -> list[Hypothesis]:
        """At most `count` that rest on different matches, those with the most first."""
        while self._seeds < _SEEDS * count and len(self._found) < 2 * count and (self._promise >= _FEWEST - 3).any():
            self._seeds += 1
            self._grow(int(self._promise.argmax()))
        return sorted(self._found, key=lambda hypothesis: -len(hypothesis.inliers))[:count]

    def _grow(self, seed: int) -> None:
        rows, compatible = self._around(seed)
        members = np.append(rows.numpy()[maximum_clique(compatible.numpy()) if self._clique else slice(None)], seed)
        self._promise[members] = -1
        for new in _fitted(self._matches, members, self._rigid):
            inliers = agreeing(self._matches, new.fixed_from_moving)
            if 2 * self._explained[inliers].sum() < inliers.sum():
                self._found.append(new)
                self._explained |= inliers
            self._promise[inliers] = -1

    def _around(self, seed: int) -> tuple[Tensor, Tensor]:
        """The matches that agree with the seed at its scale, and the compatibility graph among them."""
        scale, matrices = self._scales[seed], (self._alike, self._ratios, self._tolerances)
        fits = self._alike[seed] & ((self._ratios[seed] - scale).abs() < self._tolerances[seed] + _BIN)
        rows = fits.nonzero()[:_NEIGHBOURS, 0]
        fits, found, allowed = (matrix.index_select(0, rows).index_select(1, rows) for matrix in matrices)
        return rows, fits & ((found - scale).abs() < allowed + _BIN / 2)


def consensus(matches: Matches, found: Similarity, size: float, rigid: bool) -> Similarity | None:
    """The fit to all matches that roughly agree, if far more do than agree closely. That is the mark of drift."""
    loose = Matches(replace(matches.fixed, slack=np.full(len(matches), _DRIFT * size)), matches.moving)
    close = agreeing(matches, found).sum()
    with suppress(ValueError):
        for _ in range(6):
            rough = loose[agreeing(loose, found)]
            found = _similarity(rough.moving, rough.fixed, rigid)
        if len(rough) > _ROUGHLY * max(close, 4 * _FEWEST):
            return found
    return None


def _measurements(matches: Matches) -> tuple[Tensor, Tensor, Tensor]:
    """For each two matches: the log ratio of their lengths, its tolerance, and whether all else about them agrees."""
    first, first_slack, first_cosines, first_unit = _spans(matches.fixed)
    second, second_slack, second_cosines, second_unit = _spans(matches.moving)
    ratios = (first / second).log_().add_(math.log(first_unit / second_unit))
    tolerances = torch.maximum(first_slack, second_slack)
    sizes = torch.from_numpy(np.log(matches.fixed.sizes / matches.moving.sizes)).float()
    alike = (ratios - sizes[:, None]).abs_() < _SIZES
    for one, other in zip(first_cosines, second_cosines, strict=True):
        alike &= one.sub_(other).abs_() < _COSINES
    # A node cannot be in two places, and two that nearly coincide say nothing.
    return ratios, tolerances + _TRIMS, alike & alike.T & (tolerances < 1)


def _spans(nodes: Nodes) -> tuple[Tensor, Tensor, list[Tensor], float]:
    """Lengths between the nodes, their relative slack, their cosines with each node's directions, and their unit."""
    offsets = nodes.positions - np.median(nodes.positions, axis=0)
    unit = float(np.median(nodes.sizes))
    points = torch.from_numpy(offsets / unit).float()
    lengths = torch.cdist(points, points).clamp_min_(1e-6)
    along = [direction @ points.T for direction in torch.from_numpy(nodes.directions).float().unbind(dim=1)]
    cosines = [heights.sub_(heights.diagonal().clone()[:, None]).div_(lengths) for heights in along]
    squares = torch.from_numpy(nodes.slack / unit).float().square()
    return lengths, (squares + squares[:, None]).sqrt_().div_(lengths), cosines, unit


def _agreed_scales(ratios: Tensor, voters: Tensor, rigid: bool) -> tuple[Tensor, Tensor]:
    """For each match, the log ratio that most others have with it, and how many more they are than by chance."""
    if rigid:
        return torch.zeros(len(ratios)), (voters & (ratios.abs() < 1.5 * _BIN)).sum(dim=1).float()
    rows, columns = voters.nonzero().T
    half = round(math.log(_MAX_RATIO) / _BIN)
    middle = ratios[rows, columns].median() if len(rows) else 0
    bins = ((ratios[rows, columns] - middle) / _BIN).round().long().clamp(-half, half) + half
    counts = torch.bincount(rows * (2 * half + 1) + bins, minlength=len(ratios) * (2 * half + 1)).view(len(ratios), -1)
    near, around = (F.avg_pool1d(counts.float(), width, 1, width // 2) for width in (3, _CHANCE_BINS))
    votes, best = (3 * (near - around) + 0.01 * counts).max(dim=1)
    return middle + (best - half) * _BIN, votes


def _fitted(matches: Matches, members: NDArray[np.intp], rigid: bool) -> list[Hypothesis]:
    """Umeyama on the members, and then on all that agree. Nothing if too few do, as with a mirrored clique."""
    with suppress(ValueError):
        inliers = matches[members]
        for _ in range(3):
            found = _similarity(inliers.moving, inliers.fixed, rigid)
            inliers = matches[agreeing(matches, found)]
        if len(inliers) >= _FEWEST:
            return [Hypothesis(found, inliers)]
    return []


def _similarity(moving: Nodes, fixed: Nodes, rigid: bool) -> Similarity:
    """Umeyama's, but its scale shrinks with the noise in the matches, so that is the ratio of their spreads.

    Raises ValueError if they do not determine it.
    """
    weights = fixed.slack**-2
    turn = umeyama(moving.positions, fixed.positions, True, weights).rotation
    scale = 1.0 if rigid else _spread(fixed.positions, weights) / _spread(moving.positions, weights)
    return Similarity(turn, np.average(fixed.positions - scale * moving.positions @ turn.T, 0, weights), scale)


def _spread(points: NDArray[np.float64], weights: NDArray[np.float64]) -> float:
    return math.sqrt(np.average(np.square(points - np.average(points, 0, weights)).sum(axis=1), 0, weights))


def agreeing(matches: Matches, fixed_from_moving: Similarity) -> NDArray[np.bool_]:
    fixed, moving, scale = matches.fixed, matches.moving, fixed_from_moving.scale
    gaps = np.linalg.norm(fixed_from_moving.apply(moving.positions) - fixed.positions, axis=1)
    turned = moving.directions @ fixed_from_moving.rotation.T
    return (
        (gaps < 1.5 * np.hypot(fixed.slack, scale * moving.slack))
        & (np.abs(np.log(fixed.sizes / (scale * moving.sizes))) < _SIZES)
        & (np.linalg.norm(turned - fixed.directions, axis=2).max(axis=1) < 1)
    )
