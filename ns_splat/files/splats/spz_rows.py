"""Gaussians to and from SPZ's streams: positions, opacities, colours, scales, rotations and higher SH bands."""

import numpy as np

from ns_splat.files.splats import packing
from ns_splat.scene import harmonics
from ns_splat.scene.gaussians import Gaussians

MIN_LOG_SCALE = -10
MAX_LOG_SCALE = 6
_COLOUR_GAIN = 0.15
_SHIFTS = np.array([[20], [10], [0]], np.uint32)
_SH_STEPS = np.array([1] + [8] * 3 + [16] * 12, np.float32)
"""Niantic's default: 5 bits for the first band and 4 for the others, which is what makes the bytes compress."""


def widths(version: int, sh_degree: int) -> list[int]:
    """Each stream's bytes for one Gaussian."""
    return [9, 1, 3, 3, 3 if version == 2 else 4, 3 * (harmonics.coefficient_count(sh_degree) - 1)]


def decode(streams: list[np.ndarray], fraction_bits: int, block: Gaussians[np.ndarray]) -> None:
    positions, alphas, colours, scales, rotations, rest = streams
    low, middle, high = positions.reshape(-1, 3).T
    fixed = high.view(np.int8).astype(np.int32) << 16 | middle.astype(np.int32) << 8 | low
    block.means[...] = fixed.reshape(-1, 3).astype(np.float32) * 2.0**-fraction_bits
    block.logit_opacities[:] = packing.logits(packing.unit(alphas[:, 0]))
    block.log_scales[...] = packing.unit(scales, 16) + MIN_LOG_SCALE
    if rest.size:
        stored = np.empty(block.sh.shape, np.uint8)
        for channel in range(3):
            stored[:, channel, 1:] = rest[:, channel::3]
        np.multiply((stored ^ 128).view(np.int8), np.float32(1 / 128), out=block.sh)
    packing.set_planes(block.sh[:, :, 0], (packing.planes(colours) / 255 - 0.5) / _COLOUR_GAIN)
    if rotations.shape[1] == 3:
        x, y, z = packing.planes(rotations) / 127.5 - 1
        w = np.sqrt((1 - x * x - y * y - z * z).clip(0, 1))
    else:
        words = rotations.view("<u4")[:, 0]
        fields = words >> _SHIFTS
        three = packing.unit(fields & 511, 511) * (1 - packing.unit(fields & 512, 256))
        x, y, z, w = packing.from_smallest_three(words >> 30, three)
    packing.set_planes(block.wxyz, [w, x, y, z])


def encode(block: Gaussians[np.ndarray], fraction_bits: int, streams: list[np.ndarray]) -> None:
    positions, alphas, colours, scales, rotations, rest = streams
    fixed = np.rint(block.means.reshape(-1) * 2.0**fraction_bits).clip(-(2**23), 2**23 - 1).astype("<i4")
    packing.set_planes(positions.reshape(-1, 3), fixed.view(np.uint8).reshape(-1, 4).T[:3])
    alphas[:, 0] = packing.rounded(packing.opacities(block.logit_opacities) * 255)
    scales[...] = packing.rounded((block.log_scales - MIN_LOG_SCALE) * 16)
    packing.set_planes(colours, packing.rounded((packing.planes(block.sh[:, :, 0]) * _COLOUR_GAIN + 0.5) * 255))
    xyzw = np.roll(packing.unit_quaternions(block.wxyz), -1, axis=0)
    if rotations.shape[1] == 3:
        packing.set_planes(rotations, packing.rounded(xyzw[:3] * np.copysign(np.float32(127.5), xyzw[3]) + 127.5))
    else:
        largest, three = packing.smallest_three(xyzw)
        a, b, c = (packing.rounded(np.abs(three) * 511, 511, np.uint32) | (three < 0).astype(np.uint32) << 9) << _SHIFTS
        rotations.view("<u4")[:, 0] = largest.astype(np.uint32) << 30 | a | b | c
    if rest.size:
        steps = np.tile(_SH_STEPS[: block.sh.shape[2]], 3)
        values = block.sh.reshape(len(block), -1) * (128 / steps)
        np.rint(values, out=values)
        values *= steps
        values += 128
        stored = values.clip(0, 255, out=values).astype(np.uint8).reshape(block.sh.shape)
        for channel in range(3):
            rest[:, channel::3] = stored[:, channel, 1:]
