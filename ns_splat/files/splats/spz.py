"""Niantic's SPZ: six streams of quantised bytes, in one gzip (versions 2 and 3) or each in zstd (version 4)."""

import logging
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import zstandard
from isal import igzip, isal_zlib

from ns_splat.errors import InputError
from ns_splat.files.refusal import parsing
from ns_splat.files.splats import precision, spz_rows
from ns_splat.files.splats.limits import MAX_HEADER_BYTES, check_count
from ns_splat.files.splats.location import SPZ_GEODETIC_EXTENSION
from ns_splat.files.splats.options import SpzOptions
from ns_splat.files.splats.rows import assemble
from ns_splat.scene.axis_flip import AxisFlip
from ns_splat.scene.blocks import blocks, for_blocks
from ns_splat.scene.extent import FAR, bounding_sphere, distances_from, typical_size
from ns_splat.scene.gaussians import Gaussians

logger = logging.getLogger(__name__)

_MAGIC = b"NGSP"
_HEADER = struct.Struct("<4sIIBBBB")
_HEADER_TAIL = struct.Struct("<I12x")  # Version 4 only: where the table of streams starts.
_ANTIALIASED = 1
_HAS_EXTENSIONS = 2
_AXES_EXTENSION = 0xADBE0003
_RIGHT_UP_BACK = 4  # in that extension's numbering
_RIGHT_DOWN_FRONT = 6  # the PLY's axes
_MEANINGS = {0xADBE0005: "environment map", 0x4E530001: "georeference", 0x4E530002: "custom attribute"}
"""Other extensions that say something about the scene."""
_USUAL_RANGE = 2048  # with the usual 12 bits for a position's fraction
_PIECE = 2**20
_DAMAGE: list[Any] = [EOFError, struct.error, igzip.BadGzipFile, isal_zlib.error, zstandard.ZstdError]


@dataclass(frozen=True)
class _Header:
    version: int
    count: int
    sh_degree: int
    fraction_bits: int
    flags: int
    streams: int

    def allocate(self) -> list[np.ndarray]:
        return [np.empty((self.count, width), np.uint8) for width in spz_rows.widths(self.version, self.sh_degree)]


def read(path: Path, options: SpzOptions) -> Gaussians[np.ndarray]:
    with path.open("rb") as file:
        return read_stream(path, file, options)


def read_stream(path: Path, file: IO[bytes], options: SpzOptions) -> Gaussians[np.ndarray]:
    with parsing("it", *_DAMAGE):
        header, streams, extensions = _unpack(file)
        records = _records(extensions)
        (axes,) = struct.unpack_from("<I", records.get(_AXES_EXTENSION, bytes(4)))
    flip = _flip_to_ply(axes or (_RIGHT_UP_BACK if options.axes == "rub" else _RIGHT_DOWN_FRONT))
    for kind in sorted(records.keys() & _MEANINGS):
        logger.warning(f"{path}: its {_MEANINGS[kind]} is not read, and so is left out of any result")

    def decode(rows: slice, block: Gaussians[np.ndarray]) -> None:
        spz_rows.decode([stream[rows] for stream in streams], header.fraction_bits, block)
        if flip:
            flip.in_place(block)

    gaussians = assemble(path, header.count, header.sh_degree, decode)
    return replace(gaussians, antialiased=bool(header.flags & _ANTIALIASED))


def write(
    gaussians: Gaussians[np.ndarray], path: Path, options: SpzOptions, geodetic_origin: Sequence[float] | None = None
) -> None:
    _check_range(gaussians)
    gaussians = precision.fitted(gaussians, _errors, "SPZ", may_recentre=False)
    count = len(gaussians)
    flags = _HAS_EXTENSIONS | _ANTIALIASED * gaussians.antialiased
    used = (6 if gaussians.sh_degree else 5) if options.version == 4 else 0
    header = _Header(options.version, count, gaussians.sh_degree, _fraction_bits(gaussians), flags, used)
    streams = header.allocate()
    # Niantic's reader follows the declared axes, and PlayCanvas's takes any file to have the PLY's.
    axes = _RIGHT_UP_BACK if options.axes == "rub" else _RIGHT_DOWN_FRONT
    extensions = struct.pack("<III", _AXES_EXTENSION, 4, axes)
    if geodetic_origin:
        extensions += struct.pack("<II3d", SPZ_GEODETIC_EXTENSION, 24, *geodetic_origin)
    flip = _flip_to_ply(axes)

    def encode(rows: slice) -> None:
        block = gaussians[rows].with_origin(np.zeros(3))
        if flip:
            block = block.map(np.copy)
            flip.in_place(block)
        spz_rows.encode(block, header.fraction_bits, [stream[rows] for stream in streams])

    for_blocks(encode, count)
    start = _HEADER.pack(_MAGIC, *vars(header).values())
    with path.open("wb") as file:
        if options.version == 4:
            _write_zstd(file, start, extensions, streams[:used])
        else:
            with igzip.IGzipFile("", "wb", 2, file, mtime=0) as gzip:
                gzip.writelines([start, *(piece for stream in streams for piece in _pieces(stream)), extensions])


def _unpack(file: Any) -> tuple[_Header, list[np.ndarray], bytes]:
    """The header, the streams and the extension records."""
    zipped = file.read(2) == b"\x1f\x8b"
    size = file.seek(0, 2)
    file.seek(0)
    source: Any = igzip.IGzipFile(fileobj=file) if zipped else file
    magic, *fields = _HEADER.unpack(source.read(_HEADER.size))
    header = _Header(*fields)
    if magic != _MAGIC:
        raise InputError("it is not an SPZ file")
    if header.version not in (2, 3, 4):
        raise InputError(f"SPZ version {header.version} is not supported, only 2 to 4")
    if header.sh_degree > 3:
        raise InputError(f"SH degree {header.sh_degree} is not supported, only 0 to 3")
    check_count(header.count)
    best_ratio = 32768 if header.version == 4 else 1032 if zipped else 1
    if header.count * sum(spz_rows.widths(header.version, header.sh_degree)) > size * best_ratio:
        raise InputError(f"it is truncated: too short for the {header.count:,} Gaussians that it declares")
    streams = header.allocate()
    if header.version == 4:
        return header, streams, _read_zstd(source, header, [stream for stream in streams if stream.size])
    for stream in streams:
        _fill(stream, source)
    extensions = source.read(MAX_HEADER_BYTES)  # Reaching the end also checks gzip's checksum.
    return header, streams, extensions if header.flags & _HAS_EXTENSIONS else b""


def _read_zstd(file: IO[bytes], header: _Header, streams: list[np.ndarray]) -> bytes:
    (table_offset,) = _HEADER_TAIL.unpack(file.read(_HEADER_TAIL.size))
    if not file.tell() <= table_offset <= MAX_HEADER_BYTES:
        raise ValueError("its table of streams is misplaced")
    extensions = file.read(table_offset - file.tell())
    sizes = list(struct.iter_unpack("<QQ", file.read(16 * header.streams)))
    if [unpacked for _, unpacked in sizes] != [stream.size for stream in streams]:
        raise ValueError("its streams do not fit its header")
    offset = file.tell()
    if offset + sum(packed for packed, _ in sizes) > file.seek(0, 2):
        raise EOFError("it ends before its streams do")
    for stream, (packed, _) in zip(streams, sizes, strict=True):
        file.seek(offset)
        _fill(stream, zstandard.ZstdDecompressor().stream_reader(file, closefd=False))
        offset += packed
    return extensions


def _write_zstd(file: IO[bytes], start: bytes, extensions: bytes, streams: list[np.ndarray]) -> None:
    table_offset = _HEADER.size + _HEADER_TAIL.size + len(extensions)
    file.seek(table_offset + 16 * len(streams))
    table = b""
    for stream in streams:
        offset = file.tell()
        compressor = zstandard.ZstdCompressor(level=1, threads=-1, write_checksum=True)
        with compressor.stream_writer(file, stream.size, closefd=False) as writer:
            for piece in _pieces(stream):
                writer.write(piece)
        table += struct.pack("<QQ", file.tell() - offset, stream.size)
    file.seek(0)
    file.write(start + _HEADER_TAIL.pack(table_offset) + extensions + table)


def _pieces(stream: np.ndarray) -> list[memoryview]:
    return [stream.reshape(-1)[span].data for span in blocks(stream.size, _PIECE)]


def _fill(stream: np.ndarray, source: Any) -> None:
    for piece in _pieces(stream):
        if source.readinto(piece) != len(piece):
            raise EOFError("it ends before its last Gaussian")


def _records(extensions: bytes) -> dict[int, bytes]:
    """Each extension's payload, by its number."""
    records = {}
    offset = 0
    while offset + 8 <= len(extensions):
        kind, length = struct.unpack_from("<II", extensions, offset)
        records[kind] = extensions[offset + 8 : offset + 8 + length]
        offset += 8 + length
    return records


def _flip_to_ply(axes: int) -> AxisFlip | None:
    """Numbers 1 to 8 count through left or right, down or up, and back or front, with a bit for each."""
    if axes > 8:
        raise InputError(f"its coordinate system, number {axes}, is not supported: only those with y vertical are")
    reversed_axes = (axes - 1) ^ (_RIGHT_DOWN_FRONT - 1)
    return AxisFlip([-1 if reversed_axes >> axis & 1 else 1 for axis in range(3)]) if reversed_axes else None


def _reach(means: np.ndarray, origin: np.ndarray) -> float:
    return float(np.abs(precision.bounds(means) + origin).max())


def _check_range(gaussians: Gaussians[np.ndarray]) -> None:
    """Refuses a scene that lies too far out or is too small. Only a sky or strays may pass the usual range."""
    centre, radius = bounding_sphere(gaussians.means)
    if np.abs(centre + gaussians.origin).max() + FAR * radius >= _USUAL_RANGE:
        near = gaussians.means[distances_from(centre, gaussians.means) <= FAR * radius]
        if (reach := _reach(near, gaussians.origin)) >= _USUAL_RANGE:
            raise InputError(
                f"SPZ holds a scene within {_USUAL_RANGE} units of zero, and this one reaches {reach:,.0f}: write"
                " another format, or use ns-splat transform (--recentre, --scale) first"
            )
    if (size := typical_size(gaussians)) < math.exp(spz_rows.MIN_LOG_SCALE + 2):
        raise InputError(
            f"these Gaussians, typically {size:.1g} units across, are too small for SPZ: write another format, or"
            " use ns-splat transform --scale first"
        )


def _fraction_bits(gaussians: Gaussians[np.ndarray]) -> int:
    """The usual 12, or more where Gaussians are small, as far as 24 bits then reach every position."""
    wanted = max(12, math.ceil(math.log2(16 / typical_size(gaussians))))
    return min(wanted, 23 - math.frexp(_reach(gaussians.means, gaussians.origin))[1])


def _errors(gaussians: Gaussians[np.ndarray], some: Gaussians[np.ndarray]) -> np.ndarray:
    """How far positions are rounded. A Gaussian larger than SPZ's largest shrinks, which moves its edge."""
    bits = _fraction_bits(gaussians)
    if bits < 0:
        return np.full(len(some), np.inf)
    steps = (some.means + some.origin) * 2.0**bits
    cut_off = np.exp(some.log_scales.max(axis=1)) - math.exp(spz_rows.MAX_LOG_SCALE)
    return np.maximum(np.linalg.norm(steps - np.rint(steps), axis=1) * 2.0**-bits, cut_off)
