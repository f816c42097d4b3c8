"""k nearest neighbours."""

from __future__ import annotations

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from shared_cuda.backends import call, dense, serving

_MOST_ON_GPU = 32  # one for each lane of a warp


def nearest(
    points: Float[Tensor, "n 3"], queries: Float[Tensor, "m 3"], k: int
) -> tuple[Float[Tensor, "m k"], Int[Tensor, "m k"]]:
    """Distances to, and indices of, each query's `k` nearest points, nearest first.

    A query that is one of the points finds itself. It is several times faster when neighbours in space are
    neighbours in both arrays, as after `morton_order`. A GPU serves float32 and `k` up to 32, and SciPy the rest.
    """
    if not 1 <= k <= len(points):
        raise ValueError(f"cannot find {k} neighbours among {len(points)} points")
    fits = k <= _MOST_ON_GPU and points.dtype == queries.dtype == torch.float32
    if fits and hasattr(serving(points.device), "nearest"):
        if not (points.isfinite().all() & queries.isfinite().all()):
            raise ValueError("points and queries must be finite")
        distances = points.new_empty(len(queries), k)
        indices = points.new_empty(len(queries), k, dtype=torch.int64)
        call("nearest", points.device, dense(points), dense(queries), k, distances, indices)
        return distances, indices
    return _nearest_on_host(points, queries, k)


def _nearest_on_host(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    from scipy.spatial import KDTree

    tree = KDTree(points.numpy(force=True), leafsize=24, balanced_tree=False, compact_nodes=False)
    distances, indices = tree.query(queries.numpy(force=True), np.arange(1, k + 1), workers=torch.get_num_threads())
    return queries.new_tensor(distances), torch.from_numpy(indices).to(queries.device)


def morton_order(points: Float[Tensor, "n 3"]) -> Int[Tensor, " n"]:
    """A permutation that puts points which are close in space close in memory."""
    if len(points) == 0:
        return torch.empty(0, dtype=torch.int64, device=points.device)
    low, high = points.aminmax(dim=0)
    cells = ((points - low) / (high - low).max().clamp_min(1e-30) * (2**21 - 1)).long()
    for shift, keep in (
        (32, 0x1F00000000FFFF),
        (16, 0x1F0000FF0000FF),
        (8, 0x100F00F00F00F00F),
        (4, 0x10C30C30C30C30C3),
        (2, 0x1249249249249249),
    ):
        cells = (cells | cells << shift) & keep
    return (cells[:, 0] | cells[:, 1] << 1 | cells[:, 2] << 2).argsort(stable=True)
