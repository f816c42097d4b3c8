"""The PLY container: its header, and its elements as tables that are read a block at a time.

plyfile allocates what a header claims, rejects comments that are not ASCII and reads text a value at a time.
"""

import logging
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.refusal import parsing
from ns_splat.files.splats.limits import MAX_HEADER_BYTES
from ns_splat.files.splats.rows import are_flat, flatten, read_rows
from ns_splat.scene.gaussians import Gaussians

logger = logging.getLogger(__name__)

Table = Callable[[slice], np.ndarray]
"""Gives rows of an element as a structured array."""

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_CODES = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]
_TYPES = dict(zip(["char", "uchar", "short", "ushort", "int", "uint", "float", "double"], _CODES, strict=True))
_TYPES |= {np.dtype(code).name: code for code in [*_CODES, "f2", "i8", "u8"]}
_ORIGIN_TAG = "ns_splat_origin"
_NEUTRAL = {f"{name}{axis}": value for name, value in (("shift", 0), ("scale", 1)) for axis in "xyz"}
_CLOUDCOMPARE_PREFIX = "scalar_"


@dataclass
class Element:
    count: int
    properties: list[tuple[str, str]] = field(default_factory=list)
    """Names and NumPy type codes."""
    has_lists: bool = False


@dataclass
class Ply:
    path: Path
    body_offset: int
    encoding: str = ""
    comments: list[str] = field(default_factory=list)
    elements: dict[str, Element] = field(default_factory=dict)

    def names(self, element: str) -> set[str]:
        return {name for name, _ in self.elements[element].properties} if element in self.elements else set()

    def table(self, name: str) -> Table:
        """Raises InputError if the file is too short to hold the element."""
        offset = self.body_offset
        lines = 0
        text = self.encoding == "ascii"
        for key, element in self.elements.items():
            if element.has_lists and element.count:
                raise InputError(f"its element {key!r} has list properties, which no splat has")
            # Text may have more digits than its declared type: keep them in survey coordinates.
            fields = [(n, "f8" if text and n in ("x", "y", "z") else code) for n, code in element.properties]
            with parsing("its header"):
                dtype = np.dtype(fields).newbyteorder(_BYTE_ORDERS[self.encoding])  # type: ignore[arg-type]
            end = offset + element.count * (2 * len(fields) if text else dtype.itemsize)
            if end - text > self.path.stat().st_size:
                raise InputError(f"it is truncated: too short for the {element.count:,} rows that its header declares")
            if key == name:
                break
            offset = end
            lines += element.count
        if text:
            return self._parse_text(lines, element.count, dtype).__getitem__
        return lambda rows: read_rows(self.path, offset, dtype, rows)

    def _parse_text(self, skip: int, count: int, dtype: np.dtype) -> np.ndarray:
        with self.path.open("rb") as file, parsing("its text"):
            file.seek(self.body_offset)
            table = np.loadtxt(islice(filter(bytes.strip, file), skip, skip + count), dtype, ndmin=1)
        if len(table) < count:
            raise InputError(f"it is truncated: {len(table):,} of the {count:,} rows that its header declares")
        return table

    def tagged(self, gaussians: Gaussians[np.ndarray]) -> Gaussians[np.ndarray]:
        """With the origin and the render mode that the comments give, in our words or those of other tools."""
        origin = np.zeros(3)
        mode = "default"
        for comment in self.comments:
            with parsing(f"its comment {comment[:60]!r}"):
                match re.split(r"[\s:=]+", comment.lower()):
                    case ["splatrendermode", value]:  # Brush
                        mode = value
                    case ["antialiased" | "postshot.anti_aliasing", value]:
                        mode = "mip" if value in ("1", "true") else "default"
                    case [tag, *values] if tag == _ORIGIN_TAG:
                        origin += np.asarray_chkfinite(values, np.float64).reshape(3)
                    case ["offsetx" | "offsety" | "offsetz" as tag, value]:  # XGRIDS, as are the next two
                        origin["xyz".index(tag[-1])] += np.asarray_chkfinite(value, np.float64)
                    case [tag, value] if tag in _NEUTRAL and float(value) != _NEUTRAL[tag]:
                        logger.warning(f"{self.path}: its comment {comment!r} has no known meaning, and is not applied")
                    case ["epsg", code] if code != "0":
                        logger.info(f"{self.path}: its coordinates are kept, but not their name, EPSG:{code[:20]}")
        if mode == "2dgs":
            flatten(gaussians)
        elif mode not in ("default", "mip"):
            logger.warning(f"{self.path}: its render mode {mode[:20]!r} is not supported, so it is drawn as plain 3DGS")
        return replace(gaussians, origin=gaussians.origin + origin, antialiased=mode == "mip")


def open_ply(path: Path) -> Ply:
    with path.open("rb") as file:
        start = file.read(MAX_HEADER_BYTES)
    if not re.match(rb"(\xef\xbb\xbf)?ply\s", start):
        raise InputError("it is not a PLY file: it does not start with 'ply'")
    end = re.search(rb"\n[ \t]*end_header[ \t]*\r?\n", start)
    if end is None:
        raise InputError(f"its header is truncated, or longer than the limit of {MAX_HEADER_BYTES:,} bytes")
    ply = Ply(path, end.end())
    element = None
    for line in start[: end.start()].splitlines()[1:]:
        match [word.decode("latin-1") for word in line.split()]:
            case ["format", encoding, _] if encoding in _BYTE_ORDERS:
                ply.encoding = encoding
            case ["element", name, count] if re.fullmatch("[0-9]{1,30}", count) and name not in ply.elements:
                element = ply.elements[name] = Element(int(count))
            case ["property", "list", _, _, _] if element:
                element.has_lists = True
            case ["property", kind, name] if element and kind in _TYPES:
                element.properties.append((name, _TYPES[kind]))
            case ["comment" | "obj_info", *words]:
                ply.comments.append(" ".join(words))
            case []:
                pass
            case _:
                raise InputError(f"its header has a line that is not PLY: {line[:60]!r}")
    if not ply.encoding or "vertex" not in ply.elements:
        raise InputError("its header lacks a format or a vertex element")
    vertex = ply.elements["vertex"]
    names = ply.names("vertex")
    bare = {name: name.removeprefix(_CLOUDCOMPARE_PREFIX) for name in names}
    vertex.properties = [(name if bare[name] in names else bare[name], code) for name, code in vertex.properties]
    return ply


def rest_names(sh_degree: int) -> list[str]:
    return [f"f_rest_{index}" for index in range(3 * ((sh_degree + 1) ** 2 - 1))]


def sh_degree_of(names: set[str]) -> int:
    found = {name for name in names if name.startswith("f_rest_")}
    degree = math.isqrt(len(found) // 3 + 1) - 1
    if degree > 3 or found != set(rest_names(degree)):
        raise InputError(f"it has {len(found)} f_rest properties; SH degrees 0 to 3 have the first 0, 9, 24 or 45")
    return degree


def header(
    gaussians: Gaussians[np.ndarray], elements: list[tuple[str, int, str, list[str]]], comments: Sequence[str] = ()
) -> bytes:
    """Each element is a name, a count, the type of its properties, and their names."""
    lines = ["ply", "format binary_little_endian 1.0", *(f"comment {comment}" for comment in comments)]
    if gaussians.antialiased or are_flat(gaussians):
        lines.append(f"comment SplatRenderMode: {'mip' if gaussians.antialiased else '2dgs'}")
    if gaussians.origin.any():
        lines.append(f"comment {_ORIGIN_TAG} {' '.join(map(repr, gaussians.origin.tolist()))}")
    for name, count, kind, properties in elements:
        lines += [f"element {name} {count}", *(f"property {kind} {property}" for property in properties)]
    return "\n".join([*lines, "end_header\n"]).encode()
