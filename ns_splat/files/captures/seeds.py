"""The sparse points that come with a capture."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ns_splat.errors import InputError
from ns_splat.files.captures.listing import MAX_POINTS, check_count
from ns_splat.files.refusal import blaming
from ns_splat.files.splats.ply_tables import open_ply
from ns_splat.scene.photo import Points

_GREY = 128
_CHANNELS = [("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue")]


def finite_points(positions: NDArray[np.float64], rgb: NDArray[np.uint8]) -> Points | None:
    finite = np.isfinite(positions).all(axis=1)
    return Points(positions[finite], rgb[finite]) if finite.any() else None


def read_ply_points(path: Path) -> Points | None:
    """The vertices of a PLY file, grey if they have no colour."""
    with blaming(path, InputError):
        ply = open_ply(path)
        count = ply.elements["vertex"].count
        check_count(count, MAX_POINTS, "points")
        if count == 0:
            return None
        vertices = ply.table("vertex")(slice(0, count))
        with np.errstate(invalid="ignore"):
            positions = np.column_stack([vertices[axis] for axis in "xyz"]).astype(np.float64)
            return finite_points(positions, _colours(vertices))


def _colours(vertices: np.ndarray) -> NDArray[np.uint8]:
    channels = next((names for names in _CHANNELS if set(names) <= set(vertices.dtype.names or ())), None)
    if channels is None:
        return np.full((len(vertices), 3), _GREY, np.uint8)
    rgb = np.nan_to_num(np.column_stack([vertices[channel] for channel in channels]))
    if rgb.dtype.kind == "f" and rgb.max(initial=0) <= 1:
        rgb = np.round(rgb.clip(0) * 255)
    elif rgb.dtype.kind == "u" and rgb.max(initial=0) > 255:
        rgb = rgb >> 8
    return rgb.clip(0, 255).astype(np.uint8)
