"""Which Gaussians make up each copy. The masks of all copies vote, so each is completed from the others."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

from ns_instgs.finding.evidence import gradient, held
from ns_instgs.finding.shapes import Rows, Shape, Vectors
from ns_instgs.finding.site import Site
from ns_splat.scene.similarity import Similarity

_OWN, _WHOLE = 0.7, 0.6  # A mask is a copy's if this much of it lies there; a photo counts if they cover this much.
_REACH = 1.3  # How far from the template, in its radii, a missing part may lie.
_VOTERS = 24
_SURE = 3.0  # The pixels at which a Gaussian's vote counts half.


def members(site: Site, template: Shape, poses: list[Similarity], free: NDArray[np.bool_]) -> list[Rows]:
    """For each `copy_from_template`, rows among the `free` ones. None is in two."""
    nearby, places, gaps = zip(*(_around(site, template, pose, free) for pose in poses), strict=True)
    votes = np.hstack(
        [_votes(site, rows, gap < 1.5 * template.tolerance) for rows, gap in zip(nearby, gaps, strict=True)]
    )
    rows, place, gap = np.concatenate(nearby), np.vstack(places), np.concatenate(gaps)
    copies = np.repeat(np.arange(len(poses)), [len(some) for some in nearby])
    # Where no mask has a say, the template has.
    prior = np.where(gap < template.tolerance, 0.02, -0.02)
    inside = votes[0] + 2 * _pooled(place, votes, template.tolerance) + prior > 0
    inside[inside] = _attached(place[inside], gap[inside] < template.tolerance, 2 * template.tolerance)
    order = np.flatnonzero(inside)[np.argsort(gap[inside], kind="stable")]
    chosen = order[np.unique(rows[order], return_index=True)[1]]
    return [rows[chosen[copies[chosen] == index]] for index in range(len(poses))]


def _around(site: Site, template: Shape, pose: Similarity, free: NDArray[np.bool_]) -> tuple[Rows, Vectors, Vectors]:
    """Free rows near the copy, their places in the template's frame, and their distances from it."""
    reach = _REACH * template.radius
    outer = pose.scale * (np.linalg.norm(template.points - template.centre, axis=1).max() + reach)
    rows = np.array(site.everything.query_ball_point(pose.apply(template.centre), outer, return_sorted=True), np.int64)
    rows = rows[free[rows]]
    places = pose.inverse().apply(site.means[rows])
    gaps = template.tree.query(places, distance_upper_bound=reach)[0]
    near = np.isfinite(gaps)
    return rows[near], places[near], gaps[near]


def _votes(site: Site, rows: Rows, core: NDArray[np.bool_]) -> NDArray[np.float32]:
    """(2, rows): the paper's gradient for the masks of a copy's `core`, and the pixels behind it. Both level off."""
    own = np.flatnonzero(held(site.inside[:, rows[core]]) > _OWN * site.held)
    seen, photos = site.seen[:, rows].toarray(), site.evidence.photos[own]
    inside = np.zeros_like(seen)
    for photo, mask in zip(photos, site.inside[:, rows].tocsr()[own].toarray(), strict=True):
        inside[photo] = np.maximum(inside[photo], mask)
    whole = inside @ core > _WHOLE * (seen @ core)
    inside, seen = inside[whole].sum(axis=0), seen[whole].sum(axis=0)
    return np.stack([gradient(inside, seen), seen]) / (seen + _SURE)


def _pooled(places: Vectors, votes: NDArray[np.float32], width: float) -> Vectors:
    """The mean vote at each place, of all the copies' Gaussians there."""
    voters = votes[1] > 0.1
    distances, nearest = KDTree(places[voters]).query(places, _VOTERS, distance_upper_bound=2.5 * width)
    vote, say = (np.exp(-np.square(distances / width)) * np.pad(votes[:, voters], ((0, 0), (0, 1)))[:, nearest]).sum(2)
    return vote / (say + 0.3)


def _attached(places: Vectors, anchored: NDArray[np.bool_], step: float) -> NDArray[np.bool_]:
    """Those that steps from one occupied cell to the next lead to from an anchored place."""
    cells, inverse = np.unique(np.floor(places / (step / 2)), axis=0, return_inverse=True)
    pairs = KDTree(cells).query_pairs(2.0, output_type="ndarray")
    links = sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(len(cells), len(cells)))
    islands = sparse.csgraph.connected_components(links, directed=False)[1][inverse]
    return np.isin(islands, islands[anchored])
