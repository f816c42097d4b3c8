"""`transforms.json`, as nerfstudio, instant-ngp and the Blender scenes of NeRF write it."""

from __future__ import annotations

import json
import math
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.captures.lens import Lens
from ns_splat.files.captures.listing import MAX_PHOTOS, Entry, check_count, check_size
from ns_splat.files.captures.splits import with_split
from ns_splat.files.refusal import blaming
from ns_splat.scene.camera import OPENCV_FROM_OPENGL
from ns_splat.scene.similarity import Similarity

MAX_JSON_BYTES = 1 << 30
HELD_OUT = "ns_splat_held_out"
"""The key by which a frame that one of our runs wrote says which side of the split it is on."""
_OPENCV_FROM = {"opengl": OPENCV_FROM_OPENGL, "opencv": np.eye(3)}
_TEST_FILES = ("transforms_test.json", "transforms_val.json")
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
    """The file's frames, split as nerfstudio's lists of file names say, if it has them."""
    with blaming(path):
        frames = content.get("frames")
        if not isinstance(frames, list) or not frames:
            raise ValueError("no cameras: it lists no 'frames'")
        check_count(len(frames), MAX_PHOTOS, "frames")
        axes = str(content.get("camera_axes", "opengl")).strip().lower()
        if axes not in _OPENCV_FROM:
            raise ValueError(f"its camera_axes are {axes!r}, and not one of {' and '.join(_OPENCV_FROM)}")
        entries = [_entry(f"{path}: frame {index}", frame, content, axes) for index, frame in enumerate(frames)]
        training = _names(content, "train_filenames")
        return with_split(entries, training, _names(content, "test_filenames") or _names(content, "val_filenames"))


def read_test_entries(path: Path, training: list[Entry]) -> list[Entry]:
    """The further frames that a Blender scene keeps for testing, in a file beside its `transforms_train.json`."""
    others = [path.with_name(name) for name in _TEST_FILES if path.name == "transforms_train.json"]
    other = next(filter(Path.is_file, others), None)
    trained = {entry.name for entry in training}
    return [entry for entry in read_entries(other, read_json(other)) if entry.name not in trained] if other else []


def split_between(training: list[Entry], testing: list[Entry]) -> list[Entry]:
    """The entries of both files as one list, with those of the second held out."""
    return with_split([*training, *testing], None, [entry.name for entry in testing] or None)


def _names(content: dict[str, Any], key: str) -> list[str] | None:
    names = content.get(key)
    if names is not None and not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ValueError(f"its {key} is not a list of names")
    return names


def _entry(where: str, frame: Any, content: dict[str, Any], axes: str) -> Entry:
    with blaming(where):
        if not isinstance(frame, dict):
            raise ValueError("it is not a JSON object")
        name = str(frame["file_path"])
    try:
        with blaming(where):
            pose = Similarity.from_matrix(frame["transform_matrix"])
    except InputError as error:
        return Entry.faulty(name, error)
    camera_from_world = Similarity(pose.rotation @ _OPENCV_FROM[axes], pose.translation).inverse()
    mask = str(frame["mask_path"]) if frame.get("mask_path") else None
    return Entry(name, camera_from_world, partial(_lens, where, ChainMap(frame, content)), mask, frame.get(HELD_OUT))


def _lens(where: str, stated: Mapping[str, Any], stored_width: int, stored_height: int) -> Lens:
    """A key whose value is null counts as absent."""
    keys = {key: value for key, value in stated.items() if value is not None}
    with blaming(where):
        width = round(_number(keys, "w", stored_width))
        height = round(_number(keys, "h", stored_height))
        model, coefficients = _distortion(keys)
        fx, fy = _focal(keys, "x", width), _focal(keys, "y", height)
        if (either := fx or fy) is None:
            raise ValueError("no focal length: neither 'fl_x' nor 'camera_angle_x' is given")
        cx, cy = _number(keys, "cx", width / 2), _number(keys, "cy", height / 2)
        return Lens(either, fy or either, cx, cy, width, height, model, coefficients)


def _number(keys: Mapping[str, Any], key: str, default: float = 0.0) -> float:
    try:
        return float(keys.get(key, default))
    except (TypeError, ValueError) as error:
        raise ValueError(f"its {key} is not a number") from error


def _focal(keys: Mapping[str, Any], axis: str, size: int) -> float | None:
    if f"fl_{axis}" in keys:
        return _number(keys, f"fl_{axis}")
    if f"camera_angle_{axis}" in keys:
        return size / 2 / math.tan(_number(keys, f"camera_angle_{axis}") / 2)
    return None


def _distortion(keys: Mapping[str, Any]) -> tuple[str, tuple[float, ...]]:
    """The COLMAP model that means the same, and its coefficients."""
    model = "OPENCV_FISHEYE" if keys.get("is_fisheye") else str(keys.get("camera_model") or "OPENCV").strip().upper()
    named = {**keys, **dict(zip(_PACKED, keys.get("distortion_params", ()), strict=False))}

    def values(*names: str) -> tuple[float, ...]:
        return tuple(_number(named, name) for name in names)

    if model == "OPENCV_FISHEYE":
        return model, values("k1", "k2", "k3", "k4")
    if model not in (*_PERSPECTIVE, "FULL_OPENCV"):
        raise ValueError(f"the camera model {model} is not supported")
    if model in _PERSPECTIVE and any(values("k4", "k5", "k6")):
        # nerfstudio takes k4 for a further power of the radius, and OpenCV for a term of a denominator.
        raise ValueError(f"the camera model {model} is not supported with a non-zero k4, k5 or k6")
    return "FULL_OPENCV", values("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
