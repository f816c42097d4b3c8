"""Niantic's SPZ: six streams of quantised bytes, in one gzip (versions 2 and 3) or each in zstd (version 4)."""

import math
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import zstandard
from isal import igzip, isal_zlib

from ns_splat.errors import InputError
from ns_splat.files.refusal import parsing
from ns_splat.files.splats import packing, spz_rows
from ns_splat.files.splats.limits import MAX_HEADER_BYTES, check_count
from ns_splat.files.splats.options import SpzOptions
from ns_splat.files.splats.rows import assemble
from ns_splat.scene.blocks import blocks, for_blocks
from ns_splat.scene.extent import typical_size
from ns_splat.scene.gaussians import Gaussians

_MAGIC = b"NGSP"
_HEADER = struct.Struct("<4sIIBBBB")
_HEADER_TAIL = struct.Struct("<I12x")  # Version 4 only: where the table of streams starts.
_ANTIALIASED, _HAS_EXTENSIONS = 1, 2
_AXES_EXTENSION = 0xADBE0003
_RIGHT_UP_BACK, _RIGHT_DOWN_FRONT = 4, 6  # In that extension's numbering. The latter are the PLY's axes.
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
        axes = _declared_axes(extensions) or (_RIGHT_UP_BACK if options.axes == "rub" else _RIGHT_DOWN_FRONT)
    flip = _flip_to_ply(axes)

    def decode(rows: slice, block: Gaussians[np.ndarray]) -> None:
        spz_rows.decode([stream[rows] for stream in streams], header.fraction_bits, block)
        if flip:
            flip.in_place(block)

    gaussians = assemble(path, header.count, header.sh_degree, decode)
    return replace(gaussians, antialiased=bool(header.flags & _ANTIALIASED))


def write(gaussians: Gaussians[np.ndarray], path: Path, options: SpzOptions) -> None:
    count, degree, flags = len(gaussians), gaussians.sh_degree, _ANTIALIASED * gaussians.antialiased
    used = (6 if degree else 5) if options.version == 4 else 0
    header = _Header(options.version, count, degree, _fraction_bits(gaussians), flags, used)
    streams = header.allocate()
    flip = _flip_to_ply(_RIGHT_UP_BACK) if options.axes == "rub" else None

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
            _write_zstd(file, start, streams[:used])
        else:
            with igzip.IGzipFile("", "wb", 2, file, mtime=0) as gzip:
                gzip.writelines([start, *(piece for stream in streams for piece in _pieces(stream))])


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


def _write_zstd(file: IO[bytes], start: bytes, streams: list[np.ndarray]) -> None:
    table_offset = _HEADER.size + _HEADER_TAIL.size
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
    file.write(start + _HEADER_TAIL.pack(table_offset) + table)


def _pieces(stream: np.ndarray) -> list[memoryview]:
    return [stream.reshape(-1)[span].data for span in blocks(stream.size, _PIECE)]


def _fill(stream: np.ndarray, source: Any) -> None:
    for piece in _pieces(stream):
        if source.readinto(piece) != len(piece):
            raise EOFError("it ends before its last Gaussian")


def _declared_axes(extensions: bytes) -> int | None:
    offset = 0
    while offset < len(extensions):
        kind, length = struct.unpack_from("<II", extensions, offset)
        if kind == _AXES_EXTENSION:
            return int(struct.unpack_from("<I", extensions, offset + 8)[0])
        offset += 8 + length
    return None


def _flip_to_ply(axes: int) -> packing.AxisFlip | None:
    """Numbers 1 to 8 count through left or right, down or up, and back or front, with a bit for each."""
    if axes > 8:
        raise InputError(f"its coordinate system, number {axes}, is not supported: only those with y vertical are")
    reversed_axes = (axes - 1) ^ (_RIGHT_DOWN_FRONT - 1)
    return packing.AxisFlip([-1 if reversed_axes >> axis & 1 else 1 for axis in range(3)]) if reversed_axes else None


def _fraction_bits(gaussians: Gaussians[np.ndarray]) -> int:
    """The usual 12, or more where Gaussians are small and the range allows. Refuses what SPZ cannot hold."""

    def reach_of(rows: slice) -> float:
        return float(np.abs(gaussians[rows].with_origin(np.zeros(3)).means).max())

    reach, size = max(for_blocks(reach_of, len(gaussians))), typical_size(gaussians)
    if reach >= 2048:
        raise InputError(
            f"SPZ holds positions within 2048 units of zero, and this splat reaches {reach:,.0f}: write another"
            " format, or use ns-splat transform (--recentre, --scale) or ns-splat clean first"
        )
    if size < math.exp(spz_rows.MIN_LOG_SCALE + 1):
        raise InputError(
            f"these Gaussians, typically {size:.1g} units across, are too small for SPZ: write another format, or"
            " use ns-splat transform --scale first"
        )
    return min(max(12, math.ceil(math.log2(16 / size))), 23 - math.frexp(reach)[1])
