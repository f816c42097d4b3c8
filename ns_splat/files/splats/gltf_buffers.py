"""The glTF container, as text or as GLB: its JSON, and its accessors as tables that are read a block at a time."""

import base64
import json
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.splats.limits import MAX_GLTF_JSON_BYTES
from ns_splat.files.splats.rows import read_rows

GLB_HEADER = struct.Struct("<4sIII4s")
"""Magic, version and length, then the length and type of the JSON chunk."""
CHUNK_HEADER = struct.Struct("<I4s")
FLOAT = 5126
UNSIGNED_BYTE = 5121
WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4}
_COMPONENTS = {5120: "i1", UNSIGNED_BYTE: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", FLOAT: "<f4"}

Span = Callable[[slice], np.ndarray]
"""Gives a range of bytes, or of rows."""


class Gltf:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._buffer = cache(self._open_buffer)
        length = size = path.stat().st_size
        with path.open("rb") as file:
            binary = file.read(4) == b"glTF"
            file.seek(0)
            if binary:
                _, version, total, length, _ = GLB_HEADER.unpack(file.read(GLB_HEADER.size))
                if version != 2:
                    raise InputError(f"glTF version {version} is not supported, only 2")
                if max(total, length) > size:
                    raise InputError(f"it is truncated: {size:,} of {max(total, length):,} bytes")
            if length > MAX_GLTF_JSON_BYTES:
                raise InputError(f"its JSON is larger than the limit of {MAX_GLTF_JSON_BYTES:,} bytes")
            self.json: dict[str, Any] = json.loads(file.read(length))
            self._binary_offset = file.tell() + CHUNK_HEADER.size

    def view(self, index: int) -> tuple[Span, int]:
        """A buffer view's bytes, and how many there are."""
        view = self.json["bufferViews"][index]
        read, size = self._buffer(view["buffer"])
        start = view.get("byteOffset", 0)
        length = view["byteLength"]
        if not 0 <= start <= start + length <= size:
            raise InputError("it is truncated: a buffer view lies outside its buffer")
        return lambda span: read(slice(start + span.start, start + span.stop)), length

    def accessor(self, index: int, count: int, widths: tuple[int, ...]) -> Span:
        """Gives rows as float32."""
        accessor = self.json["accessors"][index]
        if "sparse" in accessor:
            raise InputError("sparse accessors are not supported")
        dtype = np.dtype(_COMPONENTS[accessor["componentType"]])
        width = WIDTHS[accessor["type"]]
        read, size = self.view(accessor["bufferView"])
        start = accessor.get("byteOffset", 0)
        row = width * dtype.itemsize
        stride = self.json["bufferViews"][accessor["bufferView"]].get("byteStride", row)
        fits = start >= 0 and stride >= row and start + (count - 1) * stride + row <= size
        if accessor["count"] != count or width not in widths or not fits:
            raise InputError(f"its accessor {index} does not hold a value for each of {count:,} Gaussians")

        def rows_of(rows: slice) -> np.ndarray:
            content = read(slice(start + rows.start * stride, start + (rows.stop - 1) * stride + row))
            stored = np.ndarray((rows.stop - rows.start, width), dtype, content, strides=(stride, dtype.itemsize))
            values = stored.astype(np.float32, copy=False)
            return np.maximum(values / np.iinfo(dtype).max, -1) if accessor.get("normalized") else values

        return rows_of

    def _open_buffer(self, index: int) -> tuple[Span, int]:
        uri = self.json["buffers"][index].get("uri")
        path = self.path
        offset = self._binary_offset
        if uri and uri.startswith("data:"):
            content = np.frombuffer(base64.b64decode(uri.partition(",")[2]), np.uint8)
            return content.__getitem__, len(content)
        if uri:
            relative = Path(unquote(uri))
            path = self.path.parent / relative
            offset = 0
            if relative.is_absolute() or ".." in relative.parts or not path.is_file():
                raise InputError(f"its buffer {uri[:80]!r} is not a file in its own folder")
        return lambda span: read_rows(path, offset, np.dtype(np.uint8), span), path.stat().st_size - offset
