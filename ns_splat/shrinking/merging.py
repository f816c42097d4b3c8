"""Greedy merging of neighbours, the cheapest pairs first, many at a time.

Each piece of the splat is merged until nothing is left of it, and every merge is recorded with its cost. To meet a
count, the cheapest merges of all the pieces are then carried out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ns_splat.files.splats.packing import gather
from ns_splat.progress import track
from ns_splat.scene.blocks import blocks, in_threads, joined
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.pooling import pooled
from ns_splat.shrinking.clusters import Clusters, Floats, Scale, density_of, opacity_of
from ns_splat.shrinking.pieces import Indices, pieces_of

_NEIGHBOURS = 7
_SEARCH_AGAIN = 0.55  # Neighbours are sought anew once this share of the groups is left.
_OFFERED = 0.4  # The share of the groups, the cheapest, that may merge in one round.
_MATCHING_PASSES = 4
_MOST_OPAQUE = 0.99
_WIDENING = 0.17  # A group with more density than one Gaussian can hold widens by this power of the excess.
_DROPPED = -1
_CACHED_PAIRS = 4096  # The costs of so many pairs are worked out within the processor's cache.

Splat = Gaussians[np.ndarray]


def merged(gaussians: Splat, count: int, shown: np.ndarray | None = None) -> Splat:
    """At most `count` Gaussians that look much like these. Those that take part in no merge are kept exactly.

    `shown` is each Gaussian's blend weight over some views. Without it, all count as equally in view.
    """
    return gaussians if len(gaussians) <= count else MergeTree(gaussians, shown).cut(count)


class Merging(NamedTuple):
    """Merged Gaussians, and what became of each of the given ones."""

    gaussians: Splat
    groups: Indices
    """The row that each given Gaussian went into, or -1 if it was dropped."""
    weights: Floats
    """Each given Gaussian's weight in the means over its group."""


def merging_of(gaussians: Splat, count: int, shown: np.ndarray | None = None) -> Merging:
    """As `merged`, for a caller that has further values to carry along."""
    tree = MergeTree(gaussians, shown)
    return Merging(tree.cut(count), tree.groups_at(count), tree.weights)


class MergeTree:
    """All the merges of a splat, in the order of their costs. It is built once, and gives the splat at any count."""

    def __init__(self, gaussians: Splat, shown: np.ndarray | None = None, pieces: list[Indices] | None = None) -> None:
        """`shown` is as for `merged`. No merge joins two `pieces`, and a Gaussian that is in none is left out."""
        self.gaussians = gaussians
        self.pieces = pieces_of(gaussians.means) if pieces is None else pieces
        singles = Clusters.of(gaussians)
        if shown is not None:
            singles.weigh(shown)
        self._scale = Scale.of(gaussians)
        self._masses = singles.masses.copy()
        self.weights = singles.weights.copy()
        histories = in_threads(lambda rows: _history(singles[rows]), self.pieces)
        self._partners, costs = zip(*track(histories, "Merging Gaussians", len(self.pieces)), strict=True)
        order = np.argsort(-np.concatenate(costs))
        ranks = np.empty(len(order), np.int32)  # A Gaussian leads a group at every count above its rank.
        ranks[order] = np.arange(len(order))
        self._ranks = np.split(ranks, np.cumsum([len(rows) for rows in self.pieces])[:-1])

    def cut(self, count: int) -> Splat:
        """The splat with `count` Gaussians, one piece after the other."""
        return joined([level for (level,) in self.levels([count])])

    def counts_at(self, count: int) -> list[int]:
        """How many Gaussians of that cut come from each piece."""
        return [int(np.count_nonzero(ranks < count)) for ranks in self._ranks]

    def groups_at(self, count: int) -> Indices:
        """The row of that cut which each of the Gaussians goes into, or -1."""
        groups = np.full(len(self.gaussians), _DROPPED)
        starts = np.cumsum([0, *self.counts_at(count)])
        for rows, partners, ranks, start in zip(self.pieces, self._partners, self._ranks, starts[:-1], strict=True):
            numbers = _group_numbers(partners, ranks < count)
            groups[rows] = np.where(numbers == _DROPPED, _DROPPED, start + numbers)
        return groups

    def levels(self, counts: Sequence[int]) -> Iterator[list[Splat]]:
        """For each piece, its part of the cut at each of the falling `counts`. A part may be empty."""
        return in_threads(lambda piece: list(self._levels_of(piece, counts)), range(len(self.pieces)))

    def _levels_of(self, piece: int, counts: Sequence[int]) -> Iterator[Splat]:
        """Each level is pooled from the one before, so all of them together take twice the time of the first."""
        rows = self.pieces[piece]
        ranks = self._ranks[piece]
        groups = gather(self.gaussians, rows)
        leaders = np.arange(len(rows))
        masses = self._masses[rows]
        weights = self.weights[rows]
        sizes: np.ndarray = np.ones(len(rows))
        for count in counts:
            numbers = _group_numbers(self._partners[piece], ranks < count)[leaders]
            leaders = np.flatnonzero(ranks < count)
            kept = np.flatnonzero(numbers != _DROPPED)
            numbers = numbers[kept]
            groups = pooled(gather(groups, kept), numbers, weights[kept]) if len(kept) else groups[:0]
            masses, weights, sizes = (np.bincount(numbers, values[kept]) for values in (masses, weights, sizes))
            yield self._with_opacities(groups, masses, sizes > 1)

    def _with_opacities(self, groups: Splat, masses: np.ndarray, several: np.ndarray) -> Splat:
        """A copy in which each group of `several` Gaussians covers as much as its members did."""
        result = groups.map(np.copy)
        if several.any():
            densities = masses[several] / self._scale.areas(groups.log_scales[several])
            excess = np.maximum(1, densities / density_of(np.array(_MOST_OPAQUE)))
            opacities = opacity_of(densities / excess)
            result.log_scales[several] += _WIDENING * np.log(excess[:, None])
            result.logit_opacities[several] = np.log(opacities / (1 - opacities))
        return result


def _group_numbers(partners: Indices, leads: np.ndarray) -> Indices:
    """Each Gaussian's group, or `_DROPPED`, once all but those that lead a group have joined their partners."""
    ends = np.append(np.where(leads, np.arange(len(leads)), partners), _DROPPED)
    while not np.array_equal(further := ends[ends], ends):
        ends = further
    return np.append(np.cumsum(leads) - 1, _DROPPED)[ends[:-1]]


def _history(clusters: Clusters) -> tuple[Indices, np.ndarray]:
    """For each of the clusters, the one that it joins in the end, or `_DROPPED`, and the cost of that.

    A group goes by the number of its first member. A merge counts as dearer than those that made its two groups.
    """
    leaders = np.arange(len(clusters))
    partners = np.full(len(clusters), _DROPPED)
    spent = np.zeros(len(clusters))
    while len(clusters):
        pairs = _neighbours(clusters)
        costs = _costs(clusters, pairs)
        until = _SEARCH_AGAIN * len(clusters)
        while len(clusters) > until:
            chosen, chosen_costs = _cheapest(pairs, costs, clusters.dropping_costs())
            staying, leaving = both = leaders[chosen]
            partners[leaving] = np.where(staying == leaving, _DROPPED, staying)
            spent[both] = np.nextafter(np.maximum(chosen_costs, spent[both].max(axis=0)), np.inf)
            leaders = np.delete(leaders, chosen[1])

            changed = np.zeros(len(clusters), bool)
            changed[chosen] = True
            clusters, renumbered = _after(clusters, chosen)
            stale = changed[pairs[0]] | changed[pairs[1]]
            fresh = _distinct(renumbered[pairs.compress(stale, axis=1)])
            pairs = np.hstack([renumbered[pairs.compress(~stale, axis=1)], fresh])
            costs = np.concatenate([costs[~stale], _costs(clusters, fresh)])
    return partners, spent


def _neighbours(clusters: Clusters) -> Indices:
    """Pairs (2, m) of near groups: among all, among the largest third, among the largest ninth, and so on.

    A large Gaussian's nearest neighbours are small ones, but its best partner is another large one.
    """
    from scipy.spatial import KDTree

    members = np.arange(len(clusters))
    pairs = [np.empty((2, 0), np.intp)]
    while len(members) > 1:
        points = clusters.means.T[members]
        wanted = min(_NEIGHBOURS + 1, len(members))
        near = KDTree(points, balanced_tree=False).query(points, wanted, eps=0.5)[1]
        pairs.append(np.stack([members.repeat(wanted), members[near.ravel()]]))
        members = members[np.sort(np.argsort(-clusters.areas[members])[: len(members) // 3])]
    return _distinct(np.hstack(pairs))


def _distinct(pairs: Indices) -> Indices:
    """Each pair once, without those of a group with itself or with a dropped one."""
    low = np.minimum(*pairs)
    high = np.maximum(*pairs)
    keys = np.sort((low << 32 | high)[(low != high) & (low != _DROPPED)])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.stack([keys >> 32, keys & 0xFFFFFFFF])


def _costs(clusters: Clusters, pairs: Indices) -> Floats:
    runs = blocks(pairs.shape[1], _CACHED_PAIRS)
    parts = [clusters[pairs[0, run]].joining_costs(clusters[pairs[1, run]]) for run in runs]
    return np.concatenate([np.empty(0, np.float32), *parts])


def _cheapest(pairs: Indices, costs: Floats, dropping_costs: Floats) -> tuple[Indices, Floats]:
    """One or more cheap pairs that share no group, and their costs. A group paired with itself is to be dropped."""
    size = len(dropping_costs)
    best = dropping_costs.copy()
    for side in pairs:
        np.minimum.at(best, side, costs)
    offered = int(_OFFERED * size)
    limit = np.partition(best, offered)[offered]
    cheap = costs <= limit
    droppable = np.flatnonzero(dropping_costs <= limit)
    offers = np.hstack([pairs.compress(cheap, axis=1), [droppable, droppable]])
    offer_costs = np.concatenate([costs[cheap], dropping_costs[droppable]])
    # Equal costs in the order of the rows would form chains, of which each pass can take only the first link.
    shuffled = np.random.default_rng(0).permutation(len(offer_costs))
    order = shuffled[np.argsort(offer_costs[shuffled])]
    first, second = offers = offers[:, order]

    waiting = np.arange(len(first))
    taken = np.zeros(size, bool)
    accepted = []
    for _ in range(_MATCHING_PASSES):  # An offer is accepted if it is the best that is left for both its groups.
        favourite = np.full(size, len(first))
        np.minimum.at(favourite, first[waiting], waiting)
        np.minimum.at(favourite, second[waiting], waiting)
        accepted.append(waiting[(favourite[first[waiting]] == waiting) & (favourite[second[waiting]] == waiting)])
        taken[offers[:, accepted[-1]]] = True
        waiting = waiting[~(taken[first[waiting]] | taken[second[waiting]])]
    chosen = np.concatenate(accepted)
    return offers[:, chosen], offer_costs[order[chosen]]


def _after(clusters: Clusters, chosen: Indices) -> tuple[Clusters, Indices]:
    """The groups once the chosen pairs are joined, and each old group's new number. It spoils `clusters`.

    The numbers have one more entry, so that `_DROPPED` maps to itself.
    """
    staying, leaving = chosen[:, chosen[0] != chosen[1]]
    clusters.table[:, staying] = clusters[staying].joined(clusters[leaving]).table
    left = np.delete(np.arange(len(clusters)), chosen[1])
    renumbered = np.full(len(clusters) + 1, _DROPPED)
    renumbered[left] = np.arange(len(left))
    renumbered[leaving] = renumbered[staying]
    return clusters[left], renumbered
