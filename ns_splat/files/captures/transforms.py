"""`transforms.json`, as nerfstudio, instant-ngp and the Blender scenes of NeRF write it."""

from __future__ import annotations

import json
import math
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ns_splat.files.captures.lens import Lens
from ns_splat.files.captures.listing import MAX_PHOTOS, Entry, check_count, check_size
from ns_splat.files.refusal import blaming
from ns_splat.scene.camera import OPENCV_FROM_OPENGL
from ns_splat.scene.similarity import Similarity

MAX_JSON_BYTES = 1 << 30
HELD_OUT = "ns_splat_held_out"
"""The key by which a frame that one of our runs wrote says which side of the split it is on."""
_PERSPECTIVE = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV")
_PACKED = ("k1", "k2", "k3", "k4", "p1", "p2")  # The order of `distortion_params`.


def read_json(path: Path) -> dict[str, Any]:
    with blaming(path):
        check_size(path, MAX_JSON_BYTES)
        with blaming(f"{path}: not valid JSON"):
            content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it does not hold a JSON object")
    return content


def read_entries(path: Path, content: dict[str, Any]) -> list[Entry]:
    with blaming(path):
        frames = content.get("frames")
        if not isinstance(frames, list) or not frames:
            raise ValueError("no cameras: it lists no 'frames'")
        check_count(len(frames), MAX_PHOTOS, "frames")
    return [_entry(f"{path}: frame {index}", frame, content) for index, frame in enumerate(frames)]


def _entry(where: str, frame: Any, content: dict[str, Any]) -> Entry:
    with blaming(where):
        if not isinstance(frame, dict):
            raise ValueError("it is not a JSON object")
        pose = Similarity.from_matrix(frame["transform_matrix"])
        camera_from_world = Similarity(pose.rotation @ OPENCV_FROM_OPENGL, pose.translation).inverse()
        mask = str(frame["mask_path"]) if frame.get("mask_path") else None
        lens = partial(_lens, where, ChainMap(frame, content))
        return Entry(str(frame["file_path"]), camera_from_world, lens, mask, frame.get(HELD_OUT))


def _lens(where: str, keys: Mapping[str, Any], stored_width: int, stored_height: int) -> Lens:
    with blaming(where):
        width, height = round(float(keys.get("w", stored_width))), round(float(keys.get("h", stored_height)))
        model, coefficients = _distortion(keys)
        fx, fy = _focal(keys, "x", width), _focal(keys, "y", height)
        if (either := fx or fy) is None:
            raise ValueError("no focal length: neither 'fl_x' nor 'camera_angle_x' is given")
        cx, cy = float(keys.get("cx", width / 2)), float(keys.get("cy", height / 2))
        return Lens(either, fy or either, cx, cy, width, height, model, coefficients)


def _focal(keys: Mapping[str, Any], axis: str, size: int) -> float | None:
    if f"fl_{axis}" in keys:
        return float(keys[f"fl_{axis}"])
    if f"camera_angle_{axis}" in keys:
        return size / 2 / math.tan(float(keys[f"camera_angle_{axis}"]) / 2)
    return None


def _distortion(keys: Mapping[str, Any]) -> tuple[str, tuple[float, ...]]:
    """The COLMAP model that means the same, and its coefficients."""
    model = "OPENCV_FISHEYE" if keys.get("is_fisheye") else str(keys.get("camera_model") or "OPENCV").strip().upper()
    named = {**keys, **dict(zip(_PACKED, keys.get("distortion_params", ()), strict=False))}

    def values(*names: str) -> tuple[float, ...]:
        return tuple(float(named.get(name, 0)) for name in names)

    if model == "OPENCV_FISHEYE":
        return model, values("k1", "k2", "k3", "k4")
    if model not in (*_PERSPECTIVE, "FULL_OPENCV"):
        raise ValueError(f"the camera model {model} is not supported")
    if model in _PERSPECTIVE and any(values("k4", "k5", "k6")):
        # nerfstudio takes k4 for a further power of the radius, and OpenCV for a term of a denominator.
        raise ValueError(f"the camera model {model} is not supported with a non-zero k4, k5 or k6")
    return "FULL_OPENCV", values("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
