"""The standard splat PLY: a row of floats for each Gaussian, named as in the original 3DGS."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.splats import packing
from ns_splat.files.splats.limits import check_count
from ns_splat.files.splats.location import GEODETIC_TAG, geodetic_comments
from ns_splat.files.splats.ply_tables import Ply, Table, header, open_ply, rest_names, sh_degree_of
from ns_splat.files.splats.rows import assemble, copy_rows, flatten
from ns_splat.scene import harmonics
from ns_splat.scene.blocks import blocks, in_threads
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.gaussians import Gaussians, origin_for

logger = logging.getLogger(__name__)

_XYZ = ["x", "y", "z"]
_NORMALS = ["nx", "ny", "nz"]
_DC = ["f_dc_0", "f_dc_1", "f_dc_2"]
_RGB = ["red", "green", "blue"]
_SCALES = ["scale_0", "scale_1", "scale_2"]
_ROTATION = ["rot_0", "rot_1", "rot_2", "rot_3"]
_FILTER = "filter_3D"
_ENOUGH_ROWS = 32  # to tell from their values how they are stored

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
    count = ply.elements["vertex"].count
    degree = sh_degree_of(names)
    check_count(count)
    table = ply.table("vertex")
    dtype = table(slice(0, 1)).dtype
    runs = _runs(dtype, degree, colour, scales, opacity)
    some = _some_rows(table, count)
    points = _finite(some, _XYZ)
    origin = origin_for(points) if dtype["x"].itemsize > 4 else np.zeros(3)
    linear_opacity = opacity == "opacity_linear" or dtype[opacity] == "u1" or _lacks_logit(path, some)
    linear_scales = _lacks_logarithm(path, _finite(some, _SCALES[:2]), points)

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
        if linear_opacity:
            block.logit_opacities[:] = packing.logits(block.logit_opacities / (255 if dtype[opacity] == "u1" else 1))
        if linear_scales:
            np.log(block.log_scales, out=block.log_scales)
        if scales is not _SCALES:
            flatten(block)
        if _FILTER in names:
            _apply_filter(block, stored[_FILTER])

    gaussians = assemble(path, count, degree, decode)
    used = {*_XYZ, *_NORMALS, *_RGB, *_DC, *rest_names(degree), "opacity", opacity, *_SCALES, *_ROTATION, _FILTER}
    _say_unread(ply, names - used)
    return ply.tagged(replace(gaussians, origin=origin))


def read_geodetic_origin(path: Path) -> tuple[float, float, float] | None:
    for comment in open_ply(path).comments:
        if comment.startswith(GEODETIC_TAG):
            latitude, longitude, altitude = map(float, comment.split()[1:])
            return latitude, longitude, altitude
    return None


def write(gaussians: Gaussians[np.ndarray], path: Path, geodetic_origin: Sequence[float] | None = None) -> None:
    # The original layout, with its unused normals, is the only one that some importers take for a splat.
    names = [*_XYZ, *_NORMALS, *_DC, *rest_names(gaussians.sh_degree), "opacity", *_SCALES, *_ROTATION]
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

    comments = geodetic_comments(geodetic_origin)
    with path.open("wb") as file:
        file.write(header(gaussians, [("vertex", len(gaussians), "float", names)], comments))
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


def _some_rows(table: Table, count: int) -> np.ndarray:
    """The first rows of a hundred stretches of the file."""
    stretches = blocks(count, max(100, 1 + count // 100))
    return np.concatenate([table(slice(rows.start, min(rows.stop, rows.start + 100))) for rows in stretches])


def _finite(stored: np.ndarray, names: list[str]) -> np.ndarray:
    """Some properties as columns, without the rows in which float32 cannot hold them."""
    columns = np.stack([stored[name] for name in names], axis=1)
    with np.errstate(invalid="ignore"):
        return columns[(np.abs(columns) < np.finfo(np.float32).max).all(axis=1)].astype(np.float64)


def _lacks_logit(path: Path, some: np.ndarray) -> bool:
    """Logits that all lay between 0 and 1 would be opacities of 0.50 to 0.73, which no training gives."""
    values = _finite(some, ["opacity"])
    if len(values) < _ENOUGH_ROWS or values.min() < 0 or values.max() > 1 or np.ptp(values) < 0.25:
        return False
    logger.warning(f"{path}: its opacities all lie between 0 and 1, so they are read as opacities, not as logits")
    return True


def _lacks_logarithm(path: Path, scales: np.ndarray, points: np.ndarray) -> bool:
    """Taken for logarithms, plain sizes pile up just above 1, or make each Gaussian larger than the scene."""
    if min(len(scales), len(points)) < _ENOUGH_ROWS or scales.min() < 0 or np.ptp(scales) == 0:
        return False
    if 0.25 < np.median(scales) < np.log(bounding_sphere(points)[1]):
        return False
    logger.warning(f"{path}: its scales were saved without the logarithm, so they are read as sizes")
    return True


def _apply_filter(block: Gaussians[np.ndarray], widths: np.ndarray) -> None:
    """Mip-Splatting's 3D smoothing filter: each variance grows by its square, and opacity falls as volume grows."""
    smoothed = np.logaddexp(2 * block.log_scales, 2 * np.log(np.abs(widths))[:, None]) / 2
    volume_ratio = np.exp((block.log_scales - smoothed).sum(axis=1))
    block.logit_opacities[:] = packing.logits(packing.opacities(block.logit_opacities) * volume_ratio)
    block.log_scales[...] = smoothed


def _say_unread(ply: Ply, properties: set[str]) -> None:
    """Names what may have changed the picture in the tool that wrote it, such as the motion of a 4D splat."""
    elements = [name for name, element in ply.elements.items() if name != "vertex" and element.count]
    unread = sorted({re.sub(r"_\d+$", "_*", name) for name in properties}) + elements
    if unread:
        logger.warning(f"{ply.path}: not read, and so left out of any result: {ascii(', '.join(unread))[1:-1][:200]}")
