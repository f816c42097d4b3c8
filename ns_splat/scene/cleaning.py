"""Which Gaussians to drop. Every test is relative to the splat itself, so none depends on its units."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ns_splat.scene.blocks import for_blocks
from ns_splat.scene.extent import bounding_sphere, is_sky
from ns_splat.scene.gaussians import Gaussians

_NEIGHBOURS = 8


def inside_box(gaussians: Gaussians[np.ndarray], low: ArrayLike, high: ArrayLike) -> NDArray[np.bool_]:
    """Whose centres lie between two corners in the world."""
    means = gaussians.means
    return ((means >= np.asarray(low) - gaussians.origin) & (means <= np.asarray(high) - gaussians.origin)).all(axis=1)


def fainter_than(gaussians: Gaussians[np.ndarray], opacity: float) -> NDArray[np.bool_]:
    """With a margin for rounding, so that an alpha byte of 1 is not fainter than 1/255."""
    return np.exp(-np.logaddexp(0, -gaussians.logit_opacities)) < opacity * (1 - 1e-5)


def floaters(gaussians: Gaussians[np.ndarray], isolation: float = 8.0) -> NDArray[np.bool_]:
    """Those that are part of no surface.

    A Gaussian is alone if its eighth neighbour is more than `isolation` times as far as is usual in the splat, and as
    the size of the Gaussians there. A distant hill is sparse too, but its Gaussians are large enough to meet.
    It is enormous if it is larger than the splat's radius and `isolation` times the size of its neighbours.
    A sky is neither.
    """
    from scipy.spatial import KDTree

    # Each place once: a tree cannot split copies, and a search among many of them would take quadratic time.
    keys = np.ascontiguousarray(gaussians.means).view("V12")[:, 0]
    _, first, place_of = np.unique(keys, return_index=True, return_inverse=True)
    if len(first) <= _NEIGHBOURS:
        return np.zeros(len(gaussians), bool)
    tree = KDTree(gaussians.means[first], balanced_tree=False, compact_nodes=False)
    sizes = np.exp(gaussians.log_scales.max(axis=1))
    reach, size_nearby = np.empty((2, len(first)), np.float32)

    def measure(rows: slice) -> None:
        places = tree.indices[rows]  # In the tree's own order, neighbouring searches share the cache.
        distances, neighbours = tree.query(tree.data[places], _NEIGHBOURS + 1)
        reach[places] = distances[:, -1]
        size_nearby[places] = np.median(sizes[first[neighbours]], axis=1)

    for_blocks(measure, len(first))
    usual_reach = np.median(reach)
    reach = reach[place_of]
    size_nearby = size_nearby[place_of]
    alone = reach > isolation * np.maximum(usual_reach, np.maximum(sizes, size_nearby))
    enormous = sizes > np.maximum(bounding_sphere(gaussians.means)[1], isolation * size_nearby)
    return (alone | enormous) & ~is_sky(gaussians)
