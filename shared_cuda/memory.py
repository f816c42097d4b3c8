"""Memory for the kernels' large outputs, kept from one frame for the next.

The C library takes each block above 32 MiB fresh from the system. With millions of Gaussians, faulting those pages in
would be a third of every frame. On a GPU, torch's allocator already keeps its blocks.
"""

from __future__ import annotations

import math
import weakref

import numpy as np
import torch
from torch import Tensor

_LARGE = 24 << 20  # bytes
_ALIGNMENT = 64
_SLACK = 1.25  # A new block is this much larger than asked for, as the next frame's lists may be longer.
_MOST_FREE = 10  # blocks, as many as one training step uses

_free: dict[int, np.ndarray] = {}


def empty(shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """As `torch.empty`. A large tensor's memory comes back here when the last view of it is gone."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _LARGE:
        return torch.empty(shape, dtype=dtype, device=device)
    block = _block(size + _ALIGNMENT)
    lent = block[-block.ctypes.data % _ALIGNMENT :][:size]
    weakref.finalize(lent, _take_back, block)
    return torch.from_numpy(lent).view(dtype).view(shape).detach()


def _take_back(block: np.ndarray) -> None:
    if len(_free) < _MOST_FREE:
        _free[id(block)] = block


def _block(size: int) -> np.ndarray:
    """The smallest free block that fits. If none does, the work has changed, and those that are too small go."""
    blocks = sorted(_free.copy().values(), key=len)
    for block in blocks:
        if size <= len(block) and _free.pop(id(block), None) is not None:  # Another thread may have taken it.
            return block
    _free.clear()
    return np.empty(int(_SLACK * size), np.uint8)  # NumPy asks for huge pages.
