"""Greedy merging of neighbours, the cheapest pairs first, many at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.splats.packing import spatial_order
from ns_splat.progress import working
from ns_splat.scene.blocks import for_blocks
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.pooling import pooled
from ns_splat.shrinking.clusters import Clusters, Floats, density_of, opacity_of

Indices = NDArray[np.intp]

_NEIGHBOURS = 7
_SEARCH_AGAIN = 0.55  # Neighbours are sought anew once this share of the groups is left.
_OFFERED = 0.4  # The share of the groups, the cheapest, that may merge in one round.
_MATCHING_PASSES = 4
_MOST_OPAQUE = 0.99
_WIDENING = 0.11  # A group with more density than one Gaussian can hold widens by this power of the excess.
_DROPPED = -1


class Merging(NamedTuple):
    """Merged Gaussians, and what became of each of the given ones."""

    gaussians: Gaussians[np.ndarray]
    groups: Indices
    """The row that each given Gaussian went into, or -1 if it was dropped."""
    weights: Floats
    """Each given Gaussian's weight in the means over its group."""


@working("Merging Gaussians")
def merged(gaussians: Gaussians[np.ndarray], count: int, shown: np.ndarray | None = None) -> Gaussians[np.ndarray]:
    """At most `count` Gaussians that look much like these. Those that take part in no merge are kept exactly.

    `shown` is each Gaussian's blend weight over some views. Without it, all count as equally in view.
    """
    return gaussians if len(gaussians) <= count else merging_of(gaussians, count, shown).gaussians


def merging_of(gaussians: Gaussians[np.ndarray], count: int, shown: np.ndarray | None = None) -> Merging:
    """As `merged`, for a caller that has further values to carry along."""
    order = spatial_order(gaussians.means)
    gaussians = gaussians[order]
    singles = Clusters.of(gaussians)
    if shown is not None:
        singles.weigh(shown[order])
    groups, clusters = _grouped(singles, count)

    kept = groups != _DROPPED
    result = pooled(gaussians[kept], groups[kept], singles.weights[kept])
    several = np.bincount(groups[kept]) > 1
    densities = clusters.masses / clusters.areas
    excess = np.maximum(1, densities / density_of(np.array(_MOST_OPAQUE)))
    opacities = opacity_of(densities / excess)
    result.log_scales[several] += _WIDENING * np.log(excess[several, None])
    result.logit_opacities[several] = np.log(opacities / (1 - opacities))[several]
    given_order = np.empty_like(order)
    given_order[order] = np.arange(len(order))
    return Merging(result, groups[given_order], singles.weights[given_order])


def _grouped(clusters: Clusters, count: int) -> tuple[Indices, Clusters]:
    """The group that each of the clusters ends in, or `_DROPPED`, and those `count` groups."""
    clusters = Clusters(clusters.table.copy())
    groups = np.arange(len(clusters))
    while len(clusters) > count:
        pairs = _neighbours(clusters)
        costs = _costs(clusters, pairs)
        until = max(count, _SEARCH_AGAIN * len(clusters))
        while len(clusters) > until:
            chosen = _cheapest(pairs, costs, clusters.dropping_costs(), len(clusters) - count)
            changed = np.zeros(len(clusters), bool)
            changed[chosen] = True
            clusters, renumbered = _after(clusters, chosen)
            groups = renumbered[groups]
            stale = changed[pairs[0]] | changed[pairs[1]]
            fresh = _distinct(renumbered[pairs.compress(stale, axis=1)])
            pairs = np.hstack([renumbered[pairs.compress(~stale, axis=1)], fresh])
            costs = np.concatenate([costs[~stale], _costs(clusters, fresh)])
    return groups, clusters


def _neighbours(clusters: Clusters) -> Indices:
    """Pairs (2, m) of near groups: among all, among the largest third, among the largest ninth, and so on.

    A large Gaussian's nearest neighbours are small ones, but its best partner is another large one.
    """
    from scipy.spatial import KDTree

    members = np.arange(len(clusters))
    pairs = []
    while len(members) > 1:
        points = clusters.means.T[members]
        wanted = min(_NEIGHBOURS + 1, len(members))
        near = KDTree(points, balanced_tree=False).query(points, wanted, eps=0.5, workers=-1)[1]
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
    parts = for_blocks(lambda some: clusters[pairs[0, some]].joining_costs(clusters[pairs[1, some]]), pairs.shape[1])
    return np.concatenate([np.empty(0, np.float32), *parts])


def _cheapest(pairs: Indices, costs: Floats, dropping_costs: Floats, most: int) -> Indices:
    """From one to `most` cheap pairs that share no group. A group that is paired with itself is to be dropped."""
    size = len(dropping_costs)
    best = dropping_costs.copy()
    for side in pairs:
        np.minimum.at(best, side, costs)
    offered = min(int(_OFFERED * size), 3 * most // 2 + size // 100)
    limit = np.partition(best, offered)[offered]
    cheap = costs <= limit
    droppable = np.flatnonzero(dropping_costs <= limit)
    offers = np.hstack([pairs.compress(cheap, axis=1), [droppable, droppable]])
    offer_costs = np.concatenate([costs[cheap], dropping_costs[droppable]])
    # Equal costs in the order of the rows would form chains, of which each pass can take only the first link.
    shuffled = np.random.default_rng(0).permutation(len(offer_costs))
    first, second = offers = offers[:, shuffled[np.argsort(offer_costs[shuffled], kind="stable")]]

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
    return offers[:, np.sort(np.concatenate(accepted))[:most]]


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
