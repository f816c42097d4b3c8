"""Which Gaussians make up each copy. The masks of all copies vote, so each is completed from the others."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

from ns_instgs.finding.evidence import BACKGROUND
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
    cores = [rows[gap < 1.5 * template.tolerance] for rows, gap in zip(nearby, gaps, strict=True)]
    votes = np.hstack([_votes(site, core)[:, rows] for core, rows in zip(cores, nearby, strict=True)])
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


def _votes(site: Site, core: Rows) -> NDArray[np.float32]:
    """(2, Gaussians): the paper's gradient for the copy's own masks, and the pixels behind it, both levelling off."""
    evidence = site.evidence
    own = site.holds[:, core].sum(axis=1) > _OWN * site.holds.sum(axis=1)
    inside, seen = np.zeros((2, len(site.means)), np.float32)
    for photo in np.unique(evidence.photos[own]):
        masked = evidence.inside[np.flatnonzero(own & (evidence.photos == photo))].max(axis=0).toarray().ravel()
        shown = evidence.seen[[photo]].toarray()[0]
        if masked[core].sum() > _WHOLE * shown[core].sum():
            inside += masked
            seen += shown
    return np.stack([inside - BACKGROUND * (seen - inside), seen]) / (seen + _SURE)


def _pooled(places: Vectors, votes: NDArray[np.float32], width: float) -> Vectors:
    """The mean vote at each place, of all the copies' Gaussians there."""
    voters = votes[1] > 0.1
    distances, nearest = KDTree(places[voters]).query(places, _VOTERS, distance_upper_bound=2.5 * width)
    gradient, say = (
        np.exp(-np.square(distances / width)) * np.pad(votes[:, voters], ((0, 0), (0, 1)))[:, nearest]
    ).sum(2)
    return gradient / (say + 0.3)


def _attached(places: Vectors, anchored: NDArray[np.bool_], step: float) -> NDArray[np.bool_]:
    """Those that steps from one occupied cell to the next lead to from an anchored place."""
    cells, inverse = np.unique(np.floor(places / (step / 2)), axis=0, return_inverse=True)
    pairs = KDTree(cells).query_pairs(2.0, output_type="ndarray")
    links = sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(len(cells), len(cells)))
    islands = sparse.csgraph.connected_components(links, directed=False)[1][inverse]
    return np.isin(islands, islands[anchored])
