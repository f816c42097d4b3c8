"""PlayCanvas's compressed PLY: four 32-bit words a Gaussian, within ranges that each chunk of 256 shares."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from ns_splat.errors import InputError
from ns_splat.files.splats import packing
from ns_splat.files.splats.chunking import CHUNK, chunked_order
from ns_splat.files.splats.limits import check_count
from ns_splat.files.splats.location import geodetic_comments
from ns_splat.files.splats.ply_tables import Ply, header, rest_names, sh_degree_of
from ns_splat.files.splats.rows import LOG_SCALE_LIMIT, assemble, copy_rows
from ns_splat.scene import harmonics
from ns_splat.scene.blocks import blocks, in_threads, keep_in_place
from ns_splat.scene.gaussians import Gaussians

_PADDED = "ns_splat_padded"
"""The comment of a file in which invisible copies of a Gaussian fill up some chunks."""
_WORDS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
_RANGES = [
    f"{end}_{name}"
    for names in (["x", "y", "z"], ["scale_x", "scale_y", "scale_z"], ["r", "g", "b"])
    for end in ("min", "max")
    for name in names
]
"""Older files stop after the first 12, and their colours run from 0 to 1."""


class _Fields:
    """Three bit fields of a word, from the highest down."""

    def __init__(self, shifts: list[int], tops: list[int]) -> None:
        self.shifts = np.array(shifts, np.uint32)[:, None]
        self.tops = np.array(tops, np.uint32)[:, None]

    def unpack(self, words: np.ndarray) -> packing.Floats:
        return (words >> self.shifts & self.tops).astype(np.float32) / self.tops.astype(np.float32)

    def pack(self, fractions: packing.Floats) -> np.ndarray:
        a, b, c = (fractions.clip(0, 1) * self.tops.astype(np.float32) + 0.5).astype(np.uint32) << self.shifts
        return a | b | c


_VECTOR = _Fields([21, 11, 0], [2047, 1023, 2047])
_ROTATION = _Fields([20, 10, 0], [1023] * 3)
_COLOUR = _Fields([24, 16, 8], [255] * 3)
_RANGED = [(0, _VECTOR), (2, _VECTOR), (3, _COLOUR)]
"""The word and the fields of positions, scales and colours."""


def decode(ply: Ply) -> Gaussians[np.ndarray]:
    count = ply.elements["vertex"].count
    degree = sh_degree_of(ply.names("sh"))
    check_count(count)
    chunks = -(-count // CHUNK)
    range_names = _RANGES if "min_r" in ply.names("chunk") else _RANGES[:12]
    _check_element(ply, "chunk", chunks, range_names, "f4")
    _check_element(ply, "vertex", count, _WORDS, "u4")
    if degree:
        _check_element(ply, "sh", count, rest_names(degree), "u1")
    words_table = ply.table("vertex")
    sh_table = ply.table("sh") if degree else None
    ranges = np.tile(np.repeat(np.array([0, 1], np.float32), 3), (chunks, 3))
    ranges[:, : len(range_names)] = structured_to_unstructured(ply.table("chunk")(slice(0, chunks))[range_names])

    def decode_block(rows: slice, block: Gaussians[np.ndarray]) -> None:
        stored = words_table(rows)
        words = [stored[name].astype(np.uint32) for name in _WORDS]
        own = ranges[rows.start // CHUNK : -(-rows.stop // CHUNK)].T
        bounds = own.repeat(CHUNK, axis=1)[:, : len(block)].reshape(3, 2, 3, -1)
        means, log_scales, colours = (
            low + fields.unpack(words[word]) * (high - low)
            for (word, fields), (low, high) in zip(_RANGED, bounds, strict=True)
        )
        if sh_table:
            rest = structured_to_unstructured(sh_table(rows)[rest_names(degree)])
            block.sh[:, :, 1:] = rest.reshape(len(block), 3, -1)
            block.sh[...] *= 1 / 32
            block.sh[...] += 1 / 64 - 4
        packing.set_planes(block.means, means)
        packing.set_planes(block.log_scales, log_scales)
        packing.set_planes(block.sh[:, :, 0], harmonics.dc(colours))
        packing.set_planes(block.wxyz, packing.from_smallest_three(words[1] >> 30, _ROTATION.unpack(words[1]) * 2 - 1))
        block.logit_opacities[:] = packing.logits(packing.unit(words[3] & 255))

    gaussians = assemble(ply.path, count, degree, decode_block)
    if _PADDED not in ply.comments:
        return gaussians
    repeats = (np.diff(gaussians.means, axis=0, prepend=np.inf) == 0).all(axis=1)
    return keep_in_place(gaussians, ~(repeats & (packing.opacities(gaussians.logit_opacities) < 0.5 / 255)))


def write(gaussians: Gaussians[np.ndarray], path: Path, geodetic_origin: Sequence[float] | None = None) -> None:
    order, padding = chunked_order(gaussians)
    count = len(order)
    chunks = -(-count // CHUNK)
    rest = rest_names(gaussians.sh_degree)
    ranges = np.empty((chunks, 3, 2, 3), "<f4")
    words = np.empty((chunks * CHUNK, 4), "<u4")

    def encode(rows: slice) -> memoryview:
        """Fills `ranges` and `words`, and returns the bytes of the higher SH bands."""
        length = rows.stop - rows.start
        block = packing.gather(gaussians, np.pad(order[rows], (0, -length % CHUNK), "edge"))
        block.logit_opacities[:length][padding[rows]] = -np.inf
        own_words = words[rows.start : rows.start + len(block)]
        own_ranges = ranges[rows.start // CHUNK : (rows.start + len(block)) // CHUNK]
        vectors = (
            packing.planes(block.means),
            packing.planes(block.log_scales).clip(-LOG_SCALE_LIMIT, None),
            harmonics.colours(packing.planes(block.sh[:, :, 0])),
        )
        for index, ((word, fields), vector) in enumerate(zip(_RANGED, vectors, strict=True)):
            chunked = vector.reshape(3, -1, CHUNK)
            low, high = chunked.min(axis=2, keepdims=True), chunked.max(axis=2, keepdims=True)
            own_ranges[:, index] = np.concatenate([low, high], axis=2).transpose(1, 2, 0)
            own_words[:, word] = fields.pack(((chunked - low) / np.where(high > low, high - low, 1)).reshape(3, -1))
        largest, three = packing.smallest_three(packing.unit_quaternions(block.wxyz))
        own_words[:, 1] = largest.astype(np.uint32) << 30 | _ROTATION.pack(three * 0.5 + 0.5)
        own_words[:, 3] |= packing.rounded(packing.opacities(block.logit_opacities) * 255)
        stored = np.empty((3 * length, len(rest) // 3), np.uint8)
        if rest:
            block.sh[...] *= 32
            block.sh[...] += 128
            copy_rows(
                stored, block.sh.clip(0, 255, out=block.sh).astype(np.uint8)[:length].reshape(3 * length, -1)[:, 1:]
            )
        return stored.reshape(-1).data

    elements = [("chunk", chunks, "float", _RANGES), ("vertex", count, "uint", _WORDS), ("sh", count, "uchar", rest)]
    comments = geodetic_comments(geodetic_origin) + ([_PADDED] if padding.any() else [])
    start = header(gaussians, elements if rest else elements[:2], comments)
    with path.open("wb") as file:
        file.seek(len(start) + ranges.nbytes + words[:count].nbytes)
        file.writelines(in_threads(encode, blocks(count)))
        file.seek(0)
        file.writelines([start, ranges.data, words[:count].data])


def _check_element(ply: Ply, name: str, count: int, properties: list[str], code: str) -> None:
    element = ply.elements.get(name)
    if not element or element.count != count or not {(each, code) for each in properties} <= set(element.properties):
        raise InputError(f"it is a compressed PLY whose {name!r} element is missing or does not fit the others")
