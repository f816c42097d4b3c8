"""A scene graph, and its nodes: objects, keypoints and patches of surface."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from ns_splat.scene.similarity import Vectors


@dataclass(frozen=True, eq=False)
class Nodes:
    positions: Vectors
    """(n, 3), in the world."""
    sizes: Vectors
    """(n,)"""
    tolerances: Vectors
    """(n,): how far from its position another splat may have found the same node."""
    directions: Vectors
    """(n, 2, 3): unit vectors that turn with the scene. Zero where a node has none."""
    descriptors: NDArray[np.float32]
    """(n, c)"""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Any) -> Nodes:
        return Nodes(**{name: array[rows] for name, array in vars(self).items()})

    @staticmethod
    def none(channels: int = 0) -> Nodes:
        return Nodes(np.empty((0, 3)), np.empty(0), np.empty(0), np.empty((0, 2, 3)), np.empty((0, channels), "f4"))

    @staticmethod
    def joined(groups: Sequence[Nodes]) -> Nodes:
        return Nodes(*(np.concatenate([getattr(group, each.name) for group in groups]) for each in fields(Nodes)))


@dataclass(frozen=True, eq=False)
class SceneGraph:
    objects: Nodes = field(default_factory=Nodes.none)
    keypoints: Nodes = field(default_factory=Nodes.none)
    patches: Nodes = field(default_factory=Nodes.none)


def adjacency(positions: Vectors, neighbours: int = 3) -> NDArray[np.bool_]:
    """The graph's edges. Each node is linked to its nearest few, which no choice of units changes."""
    ranks = cdist(positions, positions).argsort(axis=1).argsort(axis=1)
    linked = (ranks > 0) & (ranks <= neighbours)
    return linked | linked.T
