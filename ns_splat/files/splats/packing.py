"""The quantisers that the compact formats share. Vectors are in planes, (3, n) or (4, n), where NumPy is fastest."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ns_splat.files.splats.rows import LOGIT_LIMIT
from ns_splat.scene.blocks import for_blocks
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.gaussians import Gaussians

Floats = NDArray[np.float32]

SMALL_RANGE = 0.5**0.5
"""No component of a unit quaternion but its largest exceeds this."""


def planes(rows: np.ndarray) -> Floats:
    return np.array(rows.T, np.float32, order="C")


def set_planes(rows: np.ndarray, values: np.ndarray | list[np.ndarray]) -> None:
    for column, plane in enumerate(values):
        rows[:, column] = plane


def rounded(values: np.ndarray, top: int = 255, dtype: DTypeLike = np.uint8) -> np.ndarray:
    """The nearest integers from 0 to `top`."""
    shifted = values + np.float32(0.5)
    return shifted.clip(0, top, out=shifted).astype(dtype)


def opacities(logits: np.ndarray) -> Floats:
    return 1 / (1 + np.exp(-logits))


def logits(opacities: np.ndarray) -> Floats:
    opacities = opacities.clip(0, 1)
    return np.log(opacities / (1 - opacities)).clip(-LOGIT_LIMIT, LOGIT_LIMIT)


def unit(stored: np.ndarray, top: int = 255) -> Floats:
    """Integers from 0 to `top` as fractions."""
    return stored.astype(np.float32) / np.float32(top)


def unit_quaternions(rows: np.ndarray) -> Floats:
    quaternions = planes(rows)
    return quaternions / np.sqrt((quaternions * quaternions).sum(axis=0))


def smallest_three(quaternions: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """Which component is largest, and the others in order, from -1 to 1, signed so that the largest is positive."""
    size = np.abs(quaternions)
    short = size[:3] < size.max(axis=0)
    short[1] &= short[0]
    short[2] &= short[1]
    three = quaternions[:3] * short + quaternions[1:] * ~short
    sign = quaternions.max(axis=0) + quaternions.min(axis=0)
    tied = np.flatnonzero(sign == 0)
    largest = short.sum(axis=0, dtype=np.uint8)
    sign[tied] = quaternions[largest[tied], tied]
    return largest, three * np.copysign(np.float32(1 / SMALL_RANGE), sign)


def from_smallest_three(largest: np.ndarray, three: Floats) -> Floats:
    three = three * SMALL_RANGE
    place = np.arange(4, dtype=largest.dtype)[:, None]
    quaternions = np.sqrt((1 - (three * three).sum(axis=0)).clip(0, 1)) * (place == largest)
    quaternions[:3] += three * (place[:3] < largest)
    quaternions[1:] += three * (place[1:] > largest)
    return quaternions


def spatial_order(means: np.ndarray) -> NDArray[np.uint32]:
    """Row numbers along a Morton curve through the splat, so that neighbours compress together.

    Strays beyond 100 radii come last, where they widen the fewest quantisation ranges.
    """
    centre, radius = bounding_sphere(means)
    bits = np.arange(11, dtype=np.uint64)
    interleaved = (((np.arange(2048, dtype=np.uint64)[:, None] >> bits) & 1) << (3 * bits + 28)).sum(axis=1)
    keys = np.arange(len(means), dtype=np.uint64)  # The low 28 bits: sorting keys is faster than sorting by them.

    def add_key(rows: slice) -> None:
        offsets = (planes(means[rows]) - centre.astype(np.float32)[:, None]) / radius
        size = np.abs(offsets)
        x, y, z = interleaved.take(rounded((offsets / (1 + size) + 1) * 1023.5, 2047, np.int32))
        keys[rows] |= x | y << 1 | z << 2 | (size.max(axis=0) > 100).astype(np.uint64) << 61

    for_blocks(add_key, len(means))
    keys.sort()
    return keys.astype(np.uint32) & np.uint32(2**28 - 1)


def gather(gaussians: Gaussians[np.ndarray], rows: np.ndarray) -> Gaussians[np.ndarray]:
    """`gaussians[rows]`, faster."""
    return gaussians.map(lambda array: array.take(rows, axis=0) if array.flags.c_contiguous else array[rows])
