"""Candidate matches between two scene graphs. Most of them are wrong."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from ns_graphreg.scene_graph.nodes import Nodes, adjacency
from ns_graphreg.thresholds import MatchOptions

_GROUPS = 16  # Descriptors are searched in this many groups, which is only a matter of speed.
_AXES = 64  # Longer descriptors are compared along their first principal axes, for the same reason.


@dataclass(frozen=True, eq=False)
class Matches:
    """Row i of one is matched with row i of the other. They keep no descriptors."""

    fixed: Nodes
    moving: Nodes

    def __len__(self) -> int:
        return len(self.fixed)

    def __getitem__(self, rows: Any) -> Matches:
        return Matches(self.fixed[rows], self.moving[rows])

    def __add__(self, other: Matches) -> Matches:
        return Matches(Nodes.joined([self.fixed, other.fixed]), Nodes.joined([self.moving, other.moving]))

    @property
    def of_objects(self) -> NDArray[np.bool_]:
        return np.abs(self.fixed.directions).sum(axis=(1, 2)) == 0

    @staticmethod
    def between(fixed: Nodes, moving: Nodes, pairs: NDArray[np.intp]) -> Matches:
        sides = (replace(nodes, descriptors=nodes.descriptors[:, :0]) for nodes in (fixed, moving))
        return Matches(*(nodes[rows] for nodes, rows in zip(sides, pairs.T, strict=True)))


def match_objects(fixed: Nodes, moving: Nodes, hops: int, options: MatchOptions) -> Matches:
    """Each object with the few that are most like it, in appearance and in what lies within `hops` links of it."""
    count = len(fixed)
    if not count or not len(moving):
        return Matches(Nodes.none(), Nodes.none())
    embeddings = np.vstack([fixed.descriptors, moving.descriptors])
    cosines = embeddings @ embeddings.T
    similarity = cosines[:count, count:]
    if hops:
        words = softmax(cosines / 0.1, axis=1)  # Every object of either graph is a bin.
        context = _histograms(fixed, words[:count], hops) @ _histograms(moving, words[count:], hops).T
        similarity = (1 - options.context) * similarity + options.context * context
    ranks = np.minimum(*((-similarity).argsort(axis).argsort(axis) for axis in (0, 1)))
    chosen = ranks < options.choices
    best = np.lexsort((-similarity[chosen], ranks[chosen]))[: options.max_object_matches]
    return Matches.between(fixed, moving, np.argwhere(chosen)[best])


def _histograms(nodes: Nodes, words: np.ndarray, hops: int) -> np.ndarray:
    """The paper's neighbourhood histograms, as unit vectors. A neighbour counts half for each hop."""
    links = adjacency(nodes.positions).astype(float)
    reached = np.eye(len(words))
    weights = np.zeros_like(links)
    for hop in range(hops):
        fresh = (reached @ links > 0) & (reached == 0)
        weights += 0.5**hop * fresh
        reached += fresh
    counts = weights @ words
    return np.sqrt(counts / counts.sum(axis=1, keepdims=True).clip(min=1e-12))


def match_descriptors(fixed: Nodes, moving: Nodes, device: torch.device, options: MatchOptions) -> Matches:
    """Nearest descriptors, the most distinctive first, and each pair of places once."""
    if len(fixed) < _GROUPS * (options.choices + 1) or not len(moving):
        return Matches(Nodes.none(), Nodes.none())
    known, asked = (torch.from_numpy(nodes.descriptors).to(device) for nodes in (fixed, moving))
    if known.shape[1] > _AXES:
        axes = torch.linalg.eigh(known.T.cov())[1][:, -_AXES:]
        known, asked = known @ axes, asked @ axes
    halves = known.square().sum(dim=1) / 2
    found = [_largest(torch.addmm(-halves, block, known.T), options.choices + 1) for block in asked.split(256)]
    scores, rows = (torch.cat(column).numpy(force=True) for column in zip(*found, strict=True))
    distances = np.sqrt((asked.square().sum(dim=1, keepdim=True).numpy(force=True) - 2 * scores).clip(min=1e-6))
    # Lowe's ratio, but the same place in another view is no rival.
    apart = np.linalg.norm(fixed.positions[rows] - fixed.positions[rows[:, :1]], axis=2) > 3 * fixed.tolerances[rows]
    apart[:, -1] = True
    rivals = distances[np.arange(len(rows)), apart.argmax(axis=1)]
    order = np.argsort(distances[:, 0] ** 1.5 / rivals)[: 3 * options.max_keypoint_matches]
    matches = Matches.between(fixed, moving, np.column_stack([rows[order, 0], order]))
    cells = [np.floor(side.positions / (1.5 * np.median(side.tolerances))) for side in (matches.fixed, matches.moving)]
    firsts = np.unique(np.hstack(cells), axis=0, return_index=True)[1]
    return matches[np.sort(firsts)[: options.max_keypoint_matches]]


def _largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's largest few, among the maxima of groups of its columns. That is much faster than `topk` over all."""
    width = scores.shape[1] // _GROUPS
    groups = scores[:, : width * _GROUPS].unflatten(1, (_GROUPS, width))
    values, places = groups.amax(dim=1).topk(count)
    return values, places + width * groups.gather(2, places[:, None].expand(-1, _GROUPS, -1)).argmax(dim=1)
