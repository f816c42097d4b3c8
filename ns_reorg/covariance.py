"""New shapes, from how the new centres lie."""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor

from shared_cuda import nearest

_ROWS = 1 << 14  # at a time, so that their neighbours stay in the cache


def local_covariances(centres: Float[Tensor, "n 3"], neighbours: int) -> Float[Tensor, "n 3 3"]:
    """The second moment about each centre of its nearest other centres."""
    neighbours = min(neighbours, len(centres) - 1)
    indices = nearest(centres, centres, neighbours + 1)[1]  # One of them is the centre itself, and adds nothing.
    moments = []
    for own, others in zip(centres.split(_ROWS), indices.split(_ROWS), strict=True):
        offsets = centres.index_select(0, others.flatten()).view(len(own), -1, 3) - own[:, None]
        moments.append(offsets.mT @ offsets)
    return torch.cat(moments) / max(1, neighbours)
