"""The compatibility graph of matches, by translation and rotation invariant measurements (TRIMs).

Two right matches span a length in each splat, and the ratio of the lengths is the scale. The paper knows the scale.
Here each match takes the ratio that most of the others agree on, and has a graph of its own at that scale.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ns_graphreg.matching.candidates import Matches
from ns_graphreg.scene_graph.nodes import Nodes
from ns_graphreg.thresholds import MatchOptions

_MAX_RATIO = 100.0  # Scales that are further than this from the commonest one share the outermost bins.


class Trims:
    """For each two matches: the log ratio of their lengths, its tolerance, and whether all else about them agrees."""

    def __init__(self, matches: Matches, rigid: bool, options: MatchOptions) -> None:
        self._options = options
        first, first_tolerances, first_cosines, first_unit = _spans(matches.fixed)
        second, second_tolerances, second_cosines, second_unit = _spans(matches.moving)
        self._ratios = (first / second).log_().add_(math.log(first_unit / second_unit))
        tolerances = torch.maximum(first_tolerances, second_tolerances)
        sizes = torch.from_numpy(np.log(matches.fixed.sizes / matches.moving.sizes)).float()
        alike = (self._ratios - sizes[:, None]).abs_() < options.size_tolerance
        for one, other in zip(first_cosines, second_cosines, strict=True):
            alike &= one.sub_(other).abs_() < options.cosine_tolerance
        # A node cannot be in two places, and two that nearly coincide say nothing.
        self._alike = alike & alike.T & (tolerances < 1)
        self._tolerances = tolerances + options.trims_tolerance
        voters = self._alike & (self._tolerances < 0.3)
        self._scales, self.votes = _vote_for_scales(self._ratios, voters, rigid, options.scale_bin)

    def around(self, seed: int) -> tuple[Tensor, Tensor]:
        """The matches that agree with match `seed` at its scale, and the compatibility graph among them."""
        scale = self._scales[seed]
        width = self._options.scale_bin
        fits = self._alike[seed] & ((self._ratios[seed] - scale).abs() < self._tolerances[seed] + width)
        rows = fits.nonzero()[: self._options.seed_neighbours, 0]
        matrices = self._alike, self._ratios, self._tolerances
        alike, ratios, tolerances = (matrix.index_select(0, rows).index_select(1, rows) for matrix in matrices)
        return rows, alike & ((ratios - scale).abs() < tolerances + width / 2)


def _spans(nodes: Nodes) -> tuple[Tensor, Tensor, list[Tensor], float]:
    """Lengths between the nodes, their relative tolerances, their cosines with the nodes' directions, and the unit."""
    offsets = nodes.positions - np.median(nodes.positions, axis=0)
    unit = float(np.median(nodes.sizes))
    points = torch.from_numpy(offsets / unit).float()
    lengths = torch.cdist(points, points).clamp_min_(1e-6)
    along = [direction @ points.T for direction in torch.from_numpy(nodes.directions).float().unbind(dim=1)]
    cosines = [heights.sub_(heights.diagonal().clone()[:, None]).div_(lengths) for heights in along]
    squares = torch.from_numpy(nodes.tolerances / unit).float().square()
    return lengths, (squares + squares[:, None]).sqrt_().div_(lengths), cosines, unit


def _vote_for_scales(ratios: Tensor, voters: Tensor, rigid: bool, width: float) -> tuple[Tensor, Tensor]:
    """For each match, the log ratio that most others have with it, and how many more they are than by chance."""
    if rigid:
        return torch.zeros(len(ratios)), (voters & (ratios.abs() < 1.5 * width)).sum(dim=1).float()
    rows, columns = voters.nonzero().T
    half = round(math.log(_MAX_RATIO) / width)
    middle = ratios[rows, columns].median() if len(rows) else 0
    bins = ((ratios[rows, columns] - middle) / width).round().long().clamp(-half, half) + half
    counts = torch.bincount(rows * (2 * half + 1) + bins, minlength=len(ratios) * (2 * half + 1)).view(len(ratios), -1)
    near, around = (F.avg_pool1d(counts.float(), window, 1, window // 2) for window in (3, 21))
    votes, best = (3 * (near - around) + 0.01 * counts).max(dim=1)
    return middle + (best - half) * width, votes
