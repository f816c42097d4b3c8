"""A quick ranking of many similarities. Any two smooth patches give a clique, so its size says little."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from ns_graphreg.cliques import Hypothesis
from ns_graphreg.nodes import Nodes
from ns_graphreg.shapes import LADDER

_CHECKED = 2000
_REACH = 1.5  # voxels


def by_resemblance(fixed: Nodes, moving: Nodes, proposed: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Those first that put like patches of surface together throughout."""
    rungs = [fixed[fixed.sizes == size] for size in np.unique(fixed.sizes)]
    trees, some = [KDTree(rung.positions) for rung in rungs], moving[:: 1 + len(moving) // _CHECKED]

    def resemblance(hypothesis: Hypothesis) -> float:
        """The correlation of their descriptors, and a little for their number."""
        pose, pairs = hypothesis.fixed_from_moving, []
        for rung, tree in zip(rungs, trees, strict=True):
            asked = some[np.abs(np.log(some.sizes * pose.scale / rung.sizes[0])) <= -np.log(LADDER) / 2]
            gaps, rows = tree.query(pose.apply(asked.positions), distance_upper_bound=_REACH * rung.sizes[0])
            near = np.isfinite(gaps)
            pairs.append([rung.descriptors[rows[near]], asked.descriptors[near]])
        both = np.concatenate(pairs, axis=1)
        if both.shape[1] < 2:
            return 0.0
        both -= both.mean(axis=1, keepdims=True)
        return float(2 * np.sum(both[0] * both[1]) / (np.square(both).sum() + 1e-12) * both.shape[1] ** 0.25)

    return sorted(proposed, key=resemblance, reverse=True)
