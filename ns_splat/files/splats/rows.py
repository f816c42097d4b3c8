"""What every reader does with its rows: decode them in blocks, clamp what has a limit and drop what has no meaning."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ns_splat.errors import InputError
from ns_splat.files.splats.limits import check_count
from ns_splat.scene.blocks import allocate, blocks, for_blocks, keep_in_place
from ns_splat.scene.gaussians import Gaussians

logger = logging.getLogger(__name__)

LOG_SCALE_LIMIT = 30.0
"""A scale of zero becomes e^-30, and none exceeds e^30: float32 holds the squares of both."""
LOGIT_LIMIT = 13.815510
"""An opacity of 0 or 1 ends up one millionth short of it."""
_HUGE = 1e18  # The square of anything larger overflows, so it counts as infinite.

Decode = Callable[[slice, Gaussians[np.ndarray]], None]
"""Fills its second argument with the given rows of a file. Called from several threads."""


def assemble(path: Path, count: int, sh_degree: int, decode: Decode) -> Gaussians[np.ndarray]:
    check_count(count)
    gaussians = allocate(count, sh_degree)
    keep = np.ones(count, bool)

    def fill(rows: slice) -> None:
        block = gaussians[rows]
        decode(rows, block)
        if not is_sound(block):
            keep[rows] = _repair(block)

    for_blocks(fill, count)
    if keep.all():
        return gaussians
    if not keep.any():
        raise InputError("every Gaussian has a value that is not a number, or a zero quaternion")
    dropped = count - np.count_nonzero(keep)
    logger.warning(f"{path}: dropped {dropped:,} of {count:,} Gaussians with NaN, infinity or a zero quaternion")
    return keep_in_place(gaussians, keep)


def is_sound(block: Gaussians[np.ndarray]) -> bool:
    bounded = all(array.min() > -_HUGE and array.max() < _HUGE for array in block.parameters().values())
    return bounded and block.log_scales.max() <= LOG_SCALE_LIMIT and bool(_has_rotation(block).all())


def _has_rotation(block: Gaussians[np.ndarray]) -> NDArray[np.bool_]:
    return np.einsum("ij,ij->i", block.wxyz, block.wxyz) > _HUGE**-2


def _repair(block: Gaussians[np.ndarray]) -> NDArray[np.bool_]:
    """Clamps in place, and returns which rows to keep."""
    scales = block.log_scales
    logits = block.logit_opacities
    scales[scales <= -_HUGE] = -LOG_SCALE_LIMIT
    scales[(scales > LOG_SCALE_LIMIT) & (scales < np.inf)] = LOG_SCALE_LIMIT
    np.copysign(LOGIT_LIMIT, logits, out=logits, where=np.abs(logits) >= _HUGE)
    keep = _has_rotation(block)
    for array in block.parameters().values():
        keep[np.flatnonzero(~(np.abs(array) < _HUGE)) // (array.size // len(block))] = False
    return keep


def flatten(gaussians: Gaussians[np.ndarray]) -> None:
    """Makes them the discs of 2DGS."""
    gaussians.log_scales[:, 2] = -LOG_SCALE_LIMIT


def are_flat(gaussians: Gaussians[np.ndarray]) -> bool:
    """Whether they are all discs, as `flatten` makes them, even after a change of units."""
    thickness = gaussians.log_scales[:, 2]
    return all((thickness[rows] < 10 - LOG_SCALE_LIMIT).all() for rows in blocks(len(gaussians)))


def read_rows(path: Path, offset: int, dtype: np.dtype, rows: slice) -> np.ndarray:
    """Rows of a table that starts at `offset`. Unlike a memory map, this leaves none of the file in the process."""
    table = np.empty(rows.stop - rows.start, dtype)
    with path.open("rb") as file:
        file.seek(offset + rows.start * dtype.itemsize)
        if file.readinto(table.view(np.uint8).data) != table.nbytes:
            raise InputError("it is truncated")
    return table


def copy_rows(target: np.ndarray, source: np.ndarray) -> None:
    """Copies the bytes of narrow 2-D slices a row at a time, which is several times faster than assigning them."""
    row = np.dtype((np.void, target.shape[1] * target.itemsize))
    target.view(row)[...] = source.view(row)
