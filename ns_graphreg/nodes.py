"""The nodes of a scene graph: objects, keypoints or patches of surface."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Nodes:
    positions: NDArray[np.float64]
    """(n, 3), in the world."""
    sizes: NDArray[np.float64]
    """(n,)"""
    slack: NDArray[np.float64]
    """(n,): how far from its position another splat may have found the same node."""
    directions: NDArray[np.float64]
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
        return Nodes(*(np.concatenate([getattr(group, field.name) for group in groups]) for field in fields(Nodes)))
