"""Which Gaussians make up each copy: those that the copies' masks vote for, and all that repeats along with them."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ns_instgs.finding.point_cloud import PointCloud, Rows
from ns_instgs.finding.scene import SearchScene
from ns_instgs.finding.sites import Flags, Site
from ns_splat.scene.similarity import Similarity, Vectors


def complete_copies(
    scene: SearchScene, template: PointCloud, poses: list[Similarity], free: Flags, objects: sparse.csc_array
) -> list[Rows]:
    """The rows of the copy at each `copy_from_template`, among the `free` ones. No row is in two copies.

    `objects` has each Gaussian's weight in each tracked object.
    """
    sites = [Site(scene, template, pose, free) for pose in poses]
    rows = np.concatenate([site.rows for site in sites])
    places = np.concatenate([site.places for site in sites])
    gaps = np.concatenate([site.gaps for site in sites])
    copies = np.repeat(np.arange(len(sites)), [len(site.rows) for site in sites])
    cells = _Cells(places, template.tolerance)
    core = gaps < template.tolerance

    own, pooled = _mask_votes(sites, cells)
    inside = own + 2 * pooled + np.where(core, 0.02, -0.02) > 0  # Where no mask has a say, the template has.
    # A window is a part of its wall, where all repeats. So only masks can tell where it ends.
    standing = np.mean([site.is_embedded for site in sites]) < 0.5
    if standing:
        clear = np.concatenate([site.clear for site in sites])
        # The floor that most copies show lies under the others too.
        clear &= (np.mean([site.clearance(cells.centres) > 0 for site in sites], axis=0) >= 0.5)[cells.of_place]
        inside = (own > 0.5) | inside & (clear | (own >= 0)) | clear & _repeating(sites, cells, copies, objects)
    islands = _islands(places[inside], template.tolerance)
    inside[inside] = np.isin(islands, islands[core[inside]])
    if standing:
        inside = np.concatenate([site.with_feet(inside[copies == index]) for index, site in enumerate(sites)])

    order = np.flatnonzero(inside)[np.argsort(gaps[inside], kind="stable")]
    chosen = order[np.unique(rows[order], return_index=True)[1]]
    return [rows[chosen[copies[chosen] == index]] for index in range(len(poses))]


def trimmed(scene: SearchScene, cloud: PointCloud) -> PointCloud:
    """A tracked object without what its masks picked up behind it, which would hide it from another side."""
    own = np.zeros(len(scene.means), bool)
    own[cloud.rows] = True
    site = Site(scene, cloud, Similarity(), own)
    rows = site.rows if site.is_embedded else site.rows[site.clear]
    islands = _islands(scene.means[rows], cloud.tolerance)
    weights = np.bincount(islands, np.sqrt(scene.weights[rows]), 1)
    rows = rows[weights[islands] > scene.thresholds.completion.min_island * weights.max()]
    return scene.cloud(rows) if 2 * len(rows) > len(cloud.rows) else cloud


class _Cells:
    """Places, grouped by the cubes of a grid."""

    def __init__(self, places: Vectors, side: float) -> None:
        corners = np.floor((places - places.min(axis=0, initial=np.inf)) / side).astype(np.int64)
        keys = np.ravel_multi_index(tuple(corners.T), tuple(corners.max(axis=0, initial=0) + 1))
        self.side = side
        self.of_place = np.unique(keys, return_inverse=True)[1]
        self.counts = np.bincount(self.of_place)
        self.centres = self.sums(places.T).T / self.counts[:, None]

    def sums(self, values: np.ndarray) -> Vectors:
        """From values of shape (k, places) to their sums of shape (k, cells)."""
        return np.stack([np.bincount(self.of_place, some) for some in values]).astype(np.float64)


def _mask_votes(sites: list[Site], cells: _Cells) -> tuple[Vectors, Vectors]:
    """For each of the sites' rows, the vote of its own copy's masks, and that of all copies' around its place."""
    votes = np.hstack([site.votes() for site in sites])
    sums = np.pad(cells.sums(votes), ((0, 0), (0, 1)))
    distances, nearest = KDTree(cells.centres).query(cells.centres, 9, distance_upper_bound=2 * cells.side)
    vote, weight = (np.exp(-np.square(distances / cells.side)) * sums[:, nearest]).sum(axis=2)
    return votes[0], (vote / (weight + 0.3))[cells.of_place]


def _repeating(sites: list[Site], cells: _Cells, copies: Rows, objects: sparse.csc_array) -> Flags:
    """Which of the sites' rows lie where few copies are seen to be empty, and are not a piece of something else."""
    options = sites[0].options
    present, absent = np.sum([site.evidence(cells.centres) for site in sites[: options.witnesses]], axis=0)
    repeating = (absent <= options.max_absent * (present + absent))[cells.of_place]
    foreign = np.concatenate([site.foreign(objects, repeating[copies == index]) for index, site in enumerate(sites)])
    return repeating & (cells.sums(foreign[None])[0] < cells.counts / 2)[cells.of_place]


def _islands(places: Vectors, width: float) -> Rows:
    """Each place's connected component, through occupied cells that touch."""
    cells = _Cells(places, width)
    pairs = KDTree(cells.centres).query_pairs(2 * width, output_type="ndarray")
    links = sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(len(cells.centres),) * 2)
    return sparse.csgraph.connected_components(links, directed=False)[1][cells.of_place]
