"""The choices of registration and merging. The defaults are the method; the others are its ablations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Options:
    """The method's steps, for those who want to compare them."""

    nodes: Literal["auto", "all", "objects", "keypoints"] = "auto"
    """What the scene graphs hold. `auto` has keypoints, and `all` only for splats that those leave in doubt. `objects`
    is the paper's graph, and `keypoints` never needs a model."""
    hops: int = 3
    """How far an object's neighbourhood histogram reaches. 0 leaves it out."""
    trims: bool = True
    """Whether two matches must agree on lengths to be compatible."""
    clique: bool = True
    """Whether a transform rests on a maximum clique, or on all matches that are compatible with one."""
    refine: bool = True
    """Whether to refine by rendering, after ICP."""
    fusion: Literal["voxels", "prune", "cut"] = "voxels"
    """How the union meets the budget: voxel merging and pruning; pruning alone; or each Gaussian kept only where its
    own splat's centre is the nearest, and then pruning."""


DEFAULTS = Options()
