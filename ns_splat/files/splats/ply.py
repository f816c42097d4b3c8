"""The standard splat PLY: a row of floats for each Gaussian, named as in the original 3DGS."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.splats import packing
from ns_splat.files.splats.limits import check_count
from ns_splat.files.splats.ply_tables import Ply, Table, header, open_ply, rest_names, sh_degree_of
from ns_splat.files.splats.rows import assemble, copy_rows, flatten
from ns_splat.scene import harmonics
from ns_splat.scene.blocks import blocks, in_threads
from ns_splat.scene.extent import bounding_sphere, sample, typical_size
from ns_splat.scene.gaussians import Gaussians, origin_for

logger = logging.getLogger(__name__)

_XYZ = ["x", "y", "z"]
_DC = ["f_dc_0", "f_dc_1", "f_dc_2"]
_RGB = ["red", "green", "blue"]
_SCALES = ["scale_0", "scale_1", "scale_2"]
_ROTATION = ["rot_0", "rot_1", "rot_2", "rot_3"]

Run = tuple[str, slice, str]
"""A parameter, some of its columns, and the first of the properties that hold them side by side."""


def read(path: Path) -> Gaussians[np.ndarray]:
    ply = open_ply(path)
    names = ply.names("vertex")
    if "packed_position" in names:
        from ns_splat.files.splats import compressed_ply

        return ply.tagged(compressed_ply.decode(ply))
    colour = _RGB if names >= set(_RGB) and not names >= set(_DC) else _DC
    scales = _SCALES if "scale_2" in names else _SCALES[:2]
    opacity = "opacity_linear" if "opacity_linear" in names else "opacity"
    _check_is_splat(ply, [*_XYZ, *colour, opacity, *scales, *_ROTATION])
    count, degree = ply.elements["vertex"].count, sh_degree_of(names)
    check_count(count)
    table = ply.table("vertex")
    dtype = table(slice(0, 1)).dtype
    runs = _runs(dtype, degree, colour, scales, opacity)
    origin = _survey_origin(table, count) if dtype["x"].itemsize > 4 else np.zeros(3)

    def decode(rows: slice, block: Gaussians[np.ndarray]) -> None:
        stored = table(rows)
        for parameter, columns, name in runs:
            target = _columns(block, parameter, columns)
            if target.shape[1] == 1:
                target[:, 0] = stored[name]
            else:
                copy_rows(target, _bytes(stored, name, target.shape[1]))
        if origin.any():
            packing.set_planes(block.means, [stored[name] - origin[axis] for axis, name in enumerate(_XYZ)])
        if colour is _RGB:
            top = np.iinfo(dtype["red"]).max if dtype["red"].kind == "u" else 255 if dtype["red"].kind == "i" else 1
            block.sh[:, :, 0] = harmonics.dc(block.sh[:, :, 0] / top)
        if opacity == "opacity_linear":
            block.logit_opacities[:] = packing.logits(block.logit_opacities)
        if scales is not _SCALES:
            flatten(block)

    gaussians = assemble(path, count, degree, decode)
    if sample(gaussians.log_scales)[:, :2].min() >= 0 and typical_size(gaussians) > bounding_sphere(gaussians.means)[1]:
        logger.warning(f"{path}: its Gaussians are larger than the scene; were its scales saved without the logarithm?")
    return ply.tagged(replace(gaussians, origin=origin))


def write(gaussians: Gaussians[np.ndarray], path: Path) -> None:
    # The original layout, with its unused normals, is the only one that some importers take for a splat.
    names = [*_XYZ, "nx", "ny", "nz", *_DC, *rest_names(gaussians.sh_degree), "opacity", *_SCALES, *_ROTATION]
    dtype = np.dtype([(name, "<f4") for name in names])
    runs = _runs(dtype, gaussians.sh_degree, _DC, _SCALES, "opacity")

    def encode(rows: slice) -> memoryview:
        block = gaussians[rows]
        stored = np.empty(len(block), dtype)
        copy_rows(_bytes(stored, "nx", 3), np.zeros((1, 3), np.float32))
        for parameter, columns, name in runs:
            source = _columns(block, parameter, columns)
            copy_rows(_bytes(stored, name, source.shape[1]), source)
        return stored.view(np.uint8).data

    with path.open("wb") as file:
        file.write(header(gaussians, [("vertex", len(gaussians), "float", names)]))
        file.writelines(in_threads(encode, blocks(len(gaussians))))


def _check_is_splat(ply: Ply, needed: list[str]) -> None:
    names = ply.names("vertex")
    missing = [name for name in needed if name not in names]
    if names & {"f_anchor_feat_0", "f_offset_0"}:
        raise InputError("it holds Scaffold-GS anchors, which become Gaussians only through that model's networks")
    if missing and "face" in ply.elements and ply.elements["face"].count:
        raise InputError("it is a mesh, not a Gaussian splat")
    if names >= set(_XYZ) and not names & {*_SCALES, *_ROTATION}:
        raise InputError("it is a plain point cloud, not a Gaussian splat: it has no scales or rotations")
    if missing:
        raise InputError(f"it lacks the properties {', '.join(missing)}")


def _runs(dtype: np.dtype, sh_degree: int, colour: list[str], scales: list[str], opacity: str) -> list[Run]:
    """Groups float32 properties that are neighbours both in the file and in memory, to be copied as one."""
    rest = np.reshape(rest_names(sh_degree), (3, -1)).tolist()
    sh = [name for channel in range(3) for name in (colour[channel], *rest[channel])]
    layout = {"means": _XYZ, "log_scales": scales, "wxyz": _ROTATION, "logit_opacities": [opacity], "sh": sh}
    runs: list[Run] = []
    for parameter, names in layout.items():
        end = None
        for column, name in enumerate(names):
            is_float = dtype[name] == np.float32
            if is_float and _offset(dtype, name) == end:
                runs[-1] = (parameter, slice(runs[-1][1].start, column + 1), runs[-1][2])
            else:
                runs.append((parameter, slice(column, column + 1), name))
            end = _offset(dtype, name) + 4 if is_float else None
    return runs


def _offset(dtype: np.dtype, name: str) -> int:
    assert dtype.fields is not None
    return dtype.fields[name][1]


def _columns(block: Gaussians[np.ndarray], parameter: str, columns: slice) -> np.ndarray:
    return getattr(block, parameter).reshape(len(block), -1)[:, columns]


def _bytes(stored: np.ndarray, name: str, floats: int) -> np.ndarray:
    start = _offset(stored.dtype, name)
    return stored.view(np.uint8).reshape(len(stored), -1)[:, start : start + 4 * floats]


def _survey_origin(table: Table, count: int) -> np.ndarray:
    """From the first rows of a hundred stretches of the file."""
    starts = (table(slice(rows.start, min(rows.stop, rows.start + 100))) for rows in blocks(count, 1 + count // 100))
    points = np.concatenate([np.stack([stored[name] for name in _XYZ], axis=1) for stored in starts])
    return origin_for(points[(np.abs(points) < np.finfo(np.float32).max).all(axis=1)].astype(np.float64))
