"""COLMAP's `.bin` files. No count is believed before the bytes that it promises are seen."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.captures.lens import PINHOLES, parameter_names
from ns_splat.files.captures.listing import MAX_PHOTOS, MAX_POINTS, CameraRecord, check_count
from ns_splat.optional import require

_DAMAGED = "it is cut short or damaged"
_POINT = np.dtype([("id", "<u8"), ("position", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8")])


class _Records:
    """A count, then that many records, then the end of the file."""

    def __init__(self, path: Path, smallest: int, limit: int, what: str) -> None:
        if path.stat().st_size == 0:
            raise ValueError("it is empty")
        with path.open("rb") as file:
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._at = 0
        (self._count,) = self.unpack("<Q")
        if self._count * smallest > len(self._bytes):
            raise ValueError(f"{_DAMAGED}: it is too small for the {self._count:,} {what} that it lists")
        check_count(self._count, limit, what)

    def __iter__(self) -> Iterator[int]:
        yield from range(self._count)
        if self._at != len(self._bytes):
            raise ValueError(_DAMAGED)

    def take(self, size: int) -> bytes:
        start = self._at
        self._at += size
        if self._at > len(self._bytes):
            raise ValueError(_DAMAGED)
        return self._bytes[start : self._at]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def text(self) -> str:
        end = self._bytes.find(b"\0", self._at)
        if end < 0:
            raise ValueError(_DAMAGED)
        return self.take(end + 1 - self._at)[:-1].decode(errors="replace")

    def skip_list(self, item_size: int) -> None:
        length = int.from_bytes(self.take(8), "little")
        self._at += length * item_size
        if self._at > len(self._bytes):
            raise ValueError(_DAMAGED)


def cameras(path: Path) -> Iterator[tuple[int, CameraRecord]]:
    records = _Records(path, 24, MAX_PHOTOS, "cameras")
    for _ in records:
        camera, number, width, height = records.unpack("<IiQQ")
        model = _model_name(number)
        yield camera, (model, width, height, records.unpack(f"<{len(parameter_names(model))}d"))


@cache
def _model_name(number: int) -> str:
    if number in range(len(PINHOLES)):
        return list(PINHOLES)[number]
    models = require("pycolmap", "A COLMAP model with lens distortion").CameraModelId.__members__
    return next((name for name, value in models.items() if int(value) == number), f"number {number}")


def images(path: Path) -> Iterator[tuple[str, list[float], int]]:
    """Each image's name, its quaternion and translation, and its camera's id."""
    records = _Records(path, 73, MAX_PHOTOS, "images")
    for _ in records:
        _image, *pose, camera = records.unpack("<I7dI")
        name = records.text()
        records.skip_list(24)
        yield name, pose, camera


def points(path: Path) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    records = _Records(path, _POINT.itemsize + 8, MAX_POINTS, "points")
    packed = bytearray()
    for _ in records:
        packed += records.take(_POINT.itemsize)
        records.skip_list(8)
    rows = np.frombuffer(packed, _POINT)
    return rows["position"], rows["rgb"]
