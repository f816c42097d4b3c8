"""Geometric verification: of each pair by itself, and then of each against the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial.transform import Rotation

from ns_splat.progress import track
from ns_splat.scene.blocks import in_threads
from ns_splat.sfm.matching import Matches
from ns_splat.sfm.options import SfmOptions
from ns_splat.sfm.pairs import Pair


def verify(matches: Matches, cameras: Sequence[Any], options: SfmOptions) -> dict[Pair, Any]:
    """The `pycolmap.TwoViewGeometry` of each pair that holds. `cameras` has each photo's `pycolmap.Camera`."""
    import pycolmap

    settings = pycolmap.TwoViewGeometryOptions(compute_relative_pose=True)
    settings.ransac.random_seed = options.seed
    settings.ransac.min_num_trials = options.min_ransac_trials
    settings.ransac.max_num_trials = options.ransac_trials

    def geometry(pair: Pair) -> Any:
        first, second = ((cameras[index], matches.pixels[index]) for index in pair)
        return pycolmap.estimate_two_view_geometry(*first, *second, matches.pairs[pair], settings)

    results = track(in_threads(geometry, matches.pairs), "Verifying matches", len(matches.pairs))
    found = {pair: each for each, pair in zip(results, matches.pairs, strict=True) if len(each.inlier_matches)}

    # Only a known lens gives a rotation worth comparing.
    known = [pair for pair in found if all(cameras[index].has_prior_focal_length for index in pair)]
    if known := [pair for pair in known if found[pair].cam2_from_cam1 is not None]:
        rotations = Rotation.from_quat([found[pair].cam2_from_cam1.rotation.quat for pair in known])
        inliers = np.array([len(found[pair].inlier_matches) for pair in known])
        for pair, degrees in zip(known, disagreements(known, rotations, inliers, options), strict=True):
            if degrees > options.max_disagreement:
                del found[pair]
    return found


def disagreements(
    pairs: list[Pair], second_from_first: Rotation, inliers: np.ndarray, options: SfmOptions
) -> np.ndarray:
    """Degrees between each pair's rotation and the one that is chained along the most trusted pairs.

    Equal windows on two sides of a building match each other, and many such pairs agree among themselves. But the
    walk between them has turned a corner. So the chain, a spanning tree, keeps to the order of the walk where it can,
    and prefers pairs that a third photo confirms.
    """
    relative = dict(zip(pairs, second_from_first.as_matrix(), strict=True))
    relative |= {(second, first): rotation.T for (first, second), rotation in relative.items()}
    triangles = _triangles(pairs, relative, options.triangle_degrees)
    firsts, seconds = np.array(pairs, np.int32).T  # SciPy 1.12 takes no wider indices.
    size = seconds.max() + 1
    is_walk = (seconds - firsts == 1).sum() > options.min_in_order * size
    in_order = (
        is_walk & np.isin(seconds - firsts, options.following) & ((triangles > 0) | (inliers >= options.min_inliers))
    )
    costs = np.empty(len(pairs))
    costs[np.lexsort((inliers * (1 + triangles) ** 2, triangles > 0, in_order))] = np.arange(len(pairs), 0, -1)
    tree = minimum_spanning_tree(coo_array((costs, (firsts, seconds)), (size, size)))
    chained = np.full((size, 3, 3), np.nan)
    for root in range(size):
        if np.isnan(chained[root, 0, 0]):
            order, parents = breadth_first_order(tree, root, directed=False)
            chained[root] = np.eye(3)
            for node in order[1:]:
                chained[node] = relative[parents[node], node] @ chained[parents[node]]
    expected = Rotation.from_matrix(chained[seconds] @ chained[firsts].transpose(0, 2, 1))
    return np.degrees((expected.inv() * second_from_first).magnitude())


def _triangles(pairs: list[Pair], relative: dict[Pair, np.ndarray], degrees: float) -> np.ndarray:
    """For each pair, the number of third photos through which its rotation is the same to within `degrees`."""
    neighbours = defaultdict(set)
    for first, second in relative:
        neighbours[first].add(second)
    least = 1 + 2 * np.cos(np.radians(degrees))  # The trace of a rotation by that angle.
    loops = (
        [relative[b, a] @ relative[c, b] @ relative[a, c] for c in neighbours[a] & neighbours[b]] for a, b in pairs
    )
    return np.array([sum(np.trace(loop) > least for loop in each) for each in loops])
