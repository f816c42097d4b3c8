"""Writes SOG version 2, which every SOG viewer opens."""

import io
import json
import math
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ns_splat.files.splats import packing, precision
from ns_splat.files.splats.codebooks import Codebook, palette
from ns_splat.files.splats.location import GEODETIC_TAG
from ns_splat.files.splats.rows import are_flat
from ns_splat.files.splats.sog_grid import Grid
from ns_splat.scene.blocks import for_blocks, in_threads
from ns_splat.scene.gaussians import Gaussians

_INDEX = "meta.json"
_FIRST_TAG = 252  # A quaternion's alpha is this plus the index of its largest component.
_PALETTE_ROW = 64


def write(gaussians: Gaussians[np.ndarray], path: Path, geodetic_origin: Sequence[float] | None = None) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in encode_files(gaussians, geodetic_origin):
            archive.writestr(name, content)


def write_folder(
    gaussians: Gaussians[np.ndarray], folder: Path, geodetic_origin: Sequence[float] | None = None
) -> None:
    fill_folder(folder, encode_files(gaussians, geodetic_origin))


def fill_folder(folder: Path, files: Iterator[tuple[str, bytes]]) -> None:
    folder.mkdir()
    for name, content in files:
        (folder / name).write_bytes(content)


def encode_files(
    gaussians: Gaussians[np.ndarray], geodetic_origin: Sequence[float] | None = None
) -> Iterator[tuple[str, bytes]]:
    """The name and the content of each file of the SOG."""
    gaussians = precision.fitted(gaussians, _position_errors, "SOG", may_recentre=True)
    return encode_rows(gaussians, packing.spatial_order(gaussians.means), geodetic_origin)


def encode_rows(
    gaussians: Gaussians[np.ndarray], order: np.ndarray, geodetic_origin: Sequence[float] | None = None
) -> Iterator[tuple[str, bytes]]:
    """`encode_files` with the rows in this order, of a splat that the grid of positions is known to suit."""
    count = len(gaussians)
    width = 4 * math.ceil(math.sqrt(count) / 4)
    textures: dict[str, np.ndarray] = {}

    def texture(name: str, width: int = width, pixels: int = count) -> np.ndarray:
        textures[f"{name}.webp"] = np.full((math.ceil(pixels / width), width, 4), 255, np.uint8)
        return textures[f"{name}.webp"].reshape(-1, 4)

    scale_book, dc_book = in_threads(Codebook, [gaussians.log_scales, gaussians.sh[:, :, 0]])
    grid = Grid(gaussians.means)
    low, high, quats, scales, sh0 = map(texture, ["means_l", "means_u", "quats", "scales", "sh0"])
    base = replace(gaussians, sh=gaussians.sh[:, :, :1])

    def encode(rows: slice) -> None:
        block = packing.gather(base, order[rows])
        fixed = grid.indices(block.means)
        packing.set_planes(low[rows], fixed & 255)
        packing.set_planes(high[rows], fixed >> 8)
        largest, three = packing.smallest_three(packing.unit_quaternions(block.wxyz))
        packing.set_planes(quats[rows], [*packing.rounded(three * 127.5 + 127.5), largest + _FIRST_TAG])
        packing.set_planes(scales[rows], scale_book.indices(block.log_scales).T)
        alpha = packing.rounded(packing.opacities(block.logit_opacities) * 255)
        packing.set_planes(sh0[rows], [*dc_book.indices(block.sh[:, :, 0]).T, alpha])

    for_blocks(encode, count)
    meta: dict[str, Any] = {
        "version": 2,
        "asset": {"generator": "ns-splat"},
        "count": count,
        "means": {"mins": grid.start.tolist(), "maxs": grid.end.tolist(), "files": ["means_l.webp", "means_u.webp"]},
        "scales": {"codebook": scale_book.listed(), "files": ["scales.webp"]},
        "quats": {"files": ["quats.webp"]},
        "sh0": {"codebook": dc_book.listed(), "files": ["sh0.webp"]},
    }
    if gaussians.sh_degree:
        entries, labels = palette(gaussians.sh)
        book = Codebook(entries)
        rest = entries.shape[2]
        pixels = texture("shN_centroids", _PALETTE_ROW * rest, len(entries) * rest)
        pixels[: len(entries) * rest, :3] = book.indices(entries).transpose(0, 2, 1).reshape(-1, 3)
        texture("shN_labels")[:count].view("<u4")[:, 0] = labels[order] | np.uint32(0xFF000000)
        meta["shN"] = {"count": len(entries), "bands": gaussians.sh_degree, "codebook": book.listed()}
        meta["shN"]["files"] = ["shN_centroids.webp", "shN_labels.webp"]
    if gaussians.antialiased or are_flat(gaussians):
        meta["model"] = "antialiased" if gaussians.antialiased else "2dgs"
    if gaussians.origin.any():
        meta["ns_splat_origin"] = gaussians.origin.tolist()
    if geodetic_origin:
        meta[GEODETIC_TAG] = list(geodetic_origin)
    yield from zip(textures, in_threads(_webp, textures.values()), strict=True)
    yield _INDEX, json.dumps(meta).encode()


def _position_errors(gaussians: Gaussians[np.ndarray], some: Gaussians[np.ndarray]) -> np.ndarray:
    return Grid(gaussians.means).errors(some.means)


def _webp(pixels: np.ndarray) -> bytes:
    content = io.BytesIO()
    # `exact` keeps the colour of pixels whose alpha is 0. For lossless WebP, `quality` and `method` are effort.
    Image.fromarray(pixels).save(content, "WEBP", lossless=True, exact=True, quality=0, method=1)
    return content.getvalue()
