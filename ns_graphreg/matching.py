"""Candidate matches between two scene graphs. Most of them are wrong."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from ns_graphreg.graph import SceneGraph, adjacency
from ns_graphreg.nodes import Nodes

_CHOICES = 4  # per node
_CONTEXT = 0.15  # The histogram's share of two objects' similarity.
_WORD_WIDTH = 0.1
_MOST_LANDMARKS, _MOST_OBJECTS = 2000, 1000
_GROUPS = 16
_BLOCK = 256
_AXES = 64  # The principal ones, along which descriptors are compared.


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


def match_objects(fixed: SceneGraph, moving: SceneGraph, hops: int) -> Matches:
    """Each object with the few that are most like it, in appearance and in what lies within `hops` links of it."""
    count = len(fixed.objects)
    if not count or not len(moving.objects):
        return Matches(Nodes.none(), Nodes.none())
    looks = np.vstack([fixed.objects.descriptors, moving.objects.descriptors])
    likeness = looks @ looks.T
    similarity = likeness[:count, count:]
    if hops:
        words = softmax(likeness / _WORD_WIDTH, axis=1)  # Every object of either graph is a bin.
        context = _histograms(fixed, words[:count], hops) @ _histograms(moving, words[count:], hops).T
        similarity = (1 - _CONTEXT) * similarity + _CONTEXT * context
    ranks = np.minimum(*((-similarity).argsort(axis).argsort(axis) for axis in (0, 1)))
    pairs = np.argwhere(ranks < _CHOICES)
    best = np.lexsort((-similarity[ranks < _CHOICES], ranks[ranks < _CHOICES]))[:_MOST_OBJECTS]
    return Matches.between(fixed.objects, moving.objects, pairs[best])


def _histograms(graph: SceneGraph, words: np.ndarray, hops: int) -> np.ndarray:
    """Unit vectors. A neighbour counts half for each hop."""
    links = adjacency(graph.objects.positions).astype(float)
    reached, weights = np.eye(len(words)), np.zeros_like(links)
    for hop in range(hops):
        fresh = (reached @ links > 0) & (reached == 0)
        weights, reached = weights + 0.5**hop * fresh, reached + fresh
    counts = weights @ words
    return np.sqrt(counts / counts.sum(axis=1, keepdims=True).clip(min=1e-12))


def match_keypoints(fixed: Nodes, moving: Nodes, device: torch.device) -> Matches:
    """Nearest descriptors, the most distinctive first, and each pair of places once."""
    if len(fixed) < _GROUPS * (_CHOICES + 1) or not len(moving):
        return Matches(Nodes.none(), Nodes.none())
    known, asked = (torch.from_numpy(nodes.descriptors).to(device) for nodes in (fixed, moving))
    if known.shape[1] > _AXES:
        axes = torch.linalg.eigh(known.T.cov())[1][:, -_AXES:]
        known, asked = known @ axes, asked @ axes
    halves = known.square().sum(dim=1) / 2
    found = [_largest(torch.addmm(-halves, block, known.T)) for block in asked.split(_BLOCK)]
    scores, rows = (torch.cat(column).numpy(force=True) for column in zip(*found, strict=True))
    distances = np.sqrt((asked.square().sum(dim=1, keepdim=True).numpy(force=True) - 2 * scores).clip(min=1e-6))
    # Lowe's ratio, but the same place in another view is no rival.
    apart = np.linalg.norm(fixed.positions[rows] - fixed.positions[rows[:, :1]], axis=2) > 3 * fixed.slack[rows]
    apart[:, -1] = True
    rivals = distances[np.arange(len(rows)), apart.argmax(axis=1)]
    order = np.argsort(distances[:, 0] ** 1.5 / rivals)[: 3 * _MOST_LANDMARKS]
    matches = Matches.between(fixed, moving, np.column_stack([rows[order, 0], order]))
    cells = [np.floor(side.positions / (1.5 * np.median(side.slack))) for side in (matches.fixed, matches.moving)]
    return matches[np.sort(np.unique(np.hstack(cells), axis=0, return_index=True)[1])[:_MOST_LANDMARKS]]


def _largest(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's largest few, among the maxima of groups of its columns. That is much faster than `topk` over all."""
    width = scores.shape[1] // _GROUPS
    groups = scores[:, : width * _GROUPS].unflatten(1, (_GROUPS, width))
    values, places = groups.amax(dim=1).topk(_CHOICES + 1)
    return values, places + width * groups.gather(2, places[:, None].expand(-1, _GROUPS, -1)).argmax(dim=1)
