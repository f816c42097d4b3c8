"""antimatter15's `.splat`: 32 bytes a Gaussian, with no header and no view-dependent colour."""

from pathlib import Path

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.splats import packing
from ns_splat.files.splats.rows import assemble, copy_rows, read_rows
from ns_splat.scene import harmonics
from ns_splat.scene.blocks import blocks, in_threads
from ns_splat.scene.extent import needs_origin
from ns_splat.scene.gaussians import Gaussians

_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgb", "u1", 3), ("alpha", "u1"), ("wxyz", "u1", 4)])


def read(path: Path) -> Gaussians[np.ndarray]:
    count, extra = divmod(path.stat().st_size, _ROW.itemsize)
    if extra:
        raise InputError("it is truncated, or not a .splat file: its size is not a multiple of 32 bytes")
    if (read_rows(path, 0, _ROW, slice(0, min(count, 1000)))["scale"] < 0).any(axis=1).mean() > 0.1:
        raise InputError("it is not a .splat file: its scales are negative")

    def decode(rows: slice, block: Gaussians[np.ndarray]) -> None:
        stored = read_rows(path, 0, _ROW, rows)
        copy_rows(block.means, stored["mean"])
        copy_rows(block.log_scales, stored["scale"])
        np.log(block.log_scales, out=block.log_scales)
        packing.set_planes(block.wxyz, (packing.planes(stored["wxyz"]) - 128) / 128)
        packing.set_planes(block.sh[:, :, 0], harmonics.dc(packing.planes(stored["rgb"]) / 255))
        block.logit_opacities[:] = packing.logits(packing.unit(stored["alpha"]))

    return assemble(path, count, 0, decode)


def write(gaussians: Gaussians[np.ndarray], path: Path) -> None:
    if needs_origin(gaussians):
        raise InputError(
            ".splat cannot hold survey coordinates: write PLY, SOG or glTF, or use ns-splat transform --recentre"
        )

    def encode(rows: slice) -> memoryview:
        block = gaussians[rows].with_origin(np.zeros(3))
        stored = np.empty(len(block), _ROW)
        copy_rows(stored["mean"], block.means)
        copy_rows(stored["scale"], np.exp(block.log_scales))
        packing.set_planes(stored["wxyz"], packing.rounded(packing.unit_quaternions(block.wxyz) * 128 + 128))
        packing.set_planes(stored["rgb"], packing.rounded(harmonics.colours(packing.planes(block.sh[:, :, 0])) * 255))
        stored["alpha"] = packing.rounded(packing.opacities(block.logit_opacities) * 255)
        return stored.view(np.uint8).data

    with path.open("wb") as file:
        file.writelines(in_threads(encode, blocks(len(gaussians))))
