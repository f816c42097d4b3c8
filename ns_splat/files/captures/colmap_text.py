"""COLMAP's `.txt` files."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.captures.listing import MAX_POINTS, CameraRecord, check_count

_ENDS_IN_AN_ID = re.compile(r"\s-?\d+(\.0*)?$")


def cameras(path: Path) -> Iterator[tuple[int, CameraRecord]]:
    for number, line in _lines(path):
        camera, model, width, height, parameters = _fields(number, line, 5)
        yield int(camera), (model, int(width), int(height), list(map(_number, parameters.split())))


def images(path: Path) -> Iterator[tuple[str, list[float], int]]:
    """Each image's name, its quaternion and translation, and its camera's id."""
    observations_at = None
    for number, line in _lines(path):
        # The line after an image's holds its observations. Some tools leave it out when there are none.
        if number == observations_at and _ENDS_IN_AN_ID.search(line[-32:]) and len(line.split()) % 3 == 0:
            continue
        image, *pose, camera, name = _fields(number, line, 10)
        if not image.isdecimal():
            raise ValueError(f"line {number} is cut short or damaged")
        observations_at = number + 1
        yield name, list(map(_number, pose)), int(camera)


def points(path: Path) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    values = array("d")
    for count, (number, line) in enumerate(_lines(path), 1):
        check_count(count, MAX_POINTS, "points")
        values.extend(map(_number, _fields(number, line, 8)[1:7]))
    rows = np.frombuffer(values).reshape(-1, 6)
    return rows[:, :3], np.nan_to_num(rows[:, 3:]).clip(0, 255).astype(np.uint8)


def _number(text: str) -> float:
    """Windows prints what is not a number as `-nan(ind)`, or in older programs as `-1.#IND` or `1.#INF`."""
    return math.nan if "(" in text or "#" in text else float(text)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if line and not line.startswith("#"):
                yield number, line


def _fields(number: int, line: str, count: int) -> list[str]:
    """The last field is the rest of the line."""
    fields = line.split(maxsplit=count - 1)
    if len(fields) < count:
        raise ValueError(f"line {number} is cut short or damaged")
    return fields
