"""Which Gaussians make up each copy. The masks of all copies vote, so each is completed from the others."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

from ns_instgs.finding.point_cloud import PointCloud, Rows
from ns_instgs.finding.scene import SearchScene
from ns_instgs.finding.segmentation import soft_counts
from ns_splat.scene.similarity import Similarity, Vectors


def complete_copies(
    scene: SearchScene, template: PointCloud, poses: list[Similarity], free: NDArray[np.bool_]
) -> list[Rows]:
    """The rows of the copy at each `copy_from_template`, among the `free` ones. No row is in two copies."""
    nearby, places, gaps = zip(*(_around(scene, template, pose, free) for pose in poses), strict=True)
    votes = np.hstack(
        [_votes(scene, rows, gap < 1.5 * template.tolerance) for rows, gap in zip(nearby, gaps, strict=True)]
    )
    rows, place, gap = map(np.concatenate, (nearby, places, gaps))
    copies = np.repeat(np.arange(len(poses)), [len(some) for some in nearby])
    # Where no mask has a say, the template has.
    prior = np.where(gap < template.tolerance, 0.02, -0.02)
    pooled = _pooled(place, votes, template.tolerance, scene.thresholds.completion.voters)
    inside = votes[0] + 2 * pooled + prior > 0
    inside[inside] = _attached(place[inside], gap[inside] < template.tolerance, 2 * template.tolerance)
    order = np.flatnonzero(inside)[np.argsort(gap[inside], kind="stable")]
    chosen = order[np.unique(rows[order], return_index=True)[1]]
    return [rows[chosen[copies[chosen] == index]] for index in range(len(poses))]


def _around(
    scene: SearchScene, template: PointCloud, pose: Similarity, free: NDArray[np.bool_]
) -> tuple[Rows, Vectors, Vectors]:
    """Free rows near the copy, their places in the template's frame, and their distances from it."""
    reach = scene.thresholds.completion.reach * template.radius
    outer = pose.scale * (np.linalg.norm(template.points - template.centre, axis=1).max() + reach)
    rows = np.array(scene.everything.query_ball_point(pose.apply(template.centre), outer, return_sorted=True), np.int64)
    rows = rows[free[rows]]
    places = pose.inverse().apply(scene.means[rows])
    gaps = template.tree.query(places, distance_upper_bound=reach)[0]
    near = np.isfinite(gaps)
    return rows[near], places[near], gaps[near]


def _votes(scene: SearchScene, rows: Rows, core: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Each row's vote, which is its gradient for the masks of a copy's `core`, and its confidence. Both saturate."""
    options = scene.thresholds.completion
    own = np.flatnonzero(soft_counts(scene.inside[:, rows[core]]) > options.min_inside * scene.mask_sizes)
    seen = scene.seen[:, rows].toarray()
    inside = np.zeros_like(seen)
    for photo, mask in zip(scene.masks.photos[own], scene.inside[:, rows].tocsr()[own].toarray(), strict=True):
        inside[photo] = np.maximum(inside[photo], mask)
    whole = inside @ core > options.min_covered * (seen @ core)
    seen = seen[whole].sum(axis=0)
    return np.stack([scene.masks.gradient_of(inside[whole].sum(axis=0), seen), seen]) / (seen + options.half_vote)


def _pooled(places: Vectors, votes: NDArray[np.float32], width: float, count: int) -> Vectors:
    """The mean vote at each place, of all the copies' Gaussians there."""
    voters = votes[1] > 0.1
    distances, nearest = KDTree(places[voters]).query(places, count, distance_upper_bound=2.5 * width)
    vote, weight = (np.exp(-np.square(distances / width)) * np.pad(votes[:, voters], ((0, 0), (0, 1)))[:, nearest]).sum(
        2
    )
    return vote / (weight + 0.3)


def _attached(places: Vectors, anchored: NDArray[np.bool_], step: float) -> NDArray[np.bool_]:
    """Whether each place is connected to an anchored one, through occupied cells no more than `step` apart."""
    cells, inverse = np.unique(np.floor(places / (step / 2)), axis=0, return_inverse=True)
    pairs = KDTree(cells).query_pairs(2.0, output_type="ndarray")
    links = sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(len(cells), len(cells)))
    islands = sparse.csgraph.connected_components(links, directed=False)[1][inverse]
    return np.isin(islands, islands[anchored])
