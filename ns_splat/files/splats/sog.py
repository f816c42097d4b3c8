"""Reads SOG 1 to 3: `meta.json` and lossless textures with a pixel a Gaussian, zipped or in a folder."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL.Image import DecompressionBombError
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from ns_splat.errors import InputError
from ns_splat.files.refusal import parsing
from ns_splat.files.splats import packing
from ns_splat.files.splats.limits import MAX_HEADER_BYTES, MAX_TEXTURE_BYTES, MAX_TEXTURE_PIXELS, check_count
from ns_splat.files.splats.rows import LOG_SCALE_LIMIT, assemble, flatten
from ns_splat.scene import harmonics
from ns_splat.scene.blocks import in_threads
from ns_splat.scene.gaussians import Gaussians

_INDEX = "meta.json"
_PALETTE_ROW = 64  # entries in a row of the palette's texture

Fetch = Callable[[str, int], bytes]
"""Gives a file of the SOG by name, unless it is larger than a limit."""


def read(path: Path) -> Gaussians[np.ndarray]:
    with parsing("it", zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        if path.name == _INDEX:
            files = {file.name: file for file in path.parent.iterdir() if file.is_file()}
            return _decode(path, _fetcher(files, lambda file: file.stat().st_size, Path.read_bytes))
        with zipfile.ZipFile(path) as archive:
            members = {PurePosixPath(member.filename).name: member for member in archive.infolist()}
            read_member = lambda member: archive.open(member).read(member.file_size)  # noqa: E731
            return _decode(path, _fetcher(members, lambda member: member.file_size, read_member))


def _fetcher(files: dict[str, Any], size: Callable[[Any], int], content: Callable[[Any], bytes]) -> Fetch:
    def fetch(name: str, limit: int) -> bytes:
        if size(files[name]) > limit:
            raise InputError(f"its {name} is larger than the limit of {limit:,} bytes")
        return content(files[name])

    return fetch


def _texture(fetch: Fetch, name: str) -> np.ndarray:
    """(height, width, 4) bytes, from WebP or PNG."""
    content = fetch(name, MAX_TEXTURE_BYTES)
    with parsing(f"its {name}", OSError, SyntaxError):
        too_large = InputError(f"its {name} has more pixels than the limit of {MAX_TEXTURE_PIXELS:,}")
        try:
            image = (PngImageFile if content.startswith(b"\x89PNG") else WebPImageFile)(io.BytesIO(content))
        except DecompressionBombError as error:  # Pillow's own limit, which is above ours.
            raise too_large from error
        if image.width * image.height > MAX_TEXTURE_PIXELS:
            raise too_large
        return np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))


def _first_pixels(texture: np.ndarray, name: str, needed: int) -> np.ndarray:
    """(needed, 4)"""
    pixels = texture.reshape(-1, 4)
    if len(pixels) < needed:
        raise InputError(f"its {name} has fewer pixels than the {needed:,} that {_INDEX} declares")
    return pixels[:needed]


def _decode(path: Path, fetch: Fetch) -> Gaussians[np.ndarray]:
    meta = json.loads(fetch(_INDEX, MAX_HEADER_BYTES))
    if "means" not in meta:
        raise InputError(f"its {_INDEX} is not that of a SOG")
    version = meta.get("version", 1)
    if version not in (1, 2, 3):
        raise InputError(f"SOG version {version} is not supported, only 1 to 3")
    if "files" not in meta["means"]:
        raise InputError("it is gsplat's PNG compression or an early SOGS, and not a SOG; export a PLY from gsplat")
    count = meta["means"]["shape"][0] if version == 1 else meta["count"]
    check_count(count)
    entries = _read_palette(fetch, meta["shN"]) if "shN" in meta else None
    degree = 0 if entries is None else math.isqrt(entries.shape[2]) - 1
    names = [*meta["means"]["files"], *(meta[key]["files"][0] for key in ("quats", "scales", "sh0"))]
    names += [meta["shN"]["files"][1]] if degree else []
    textures = in_threads(lambda name: _first_pixels(_texture(fetch, name), name, count), names)
    low, high, quats, scales, sh0, *labels = textures
    log_scales = _levels(meta["scales"])
    dc = _levels(meta["sh0"])
    start, end = (np.array(meta["means"][key], np.float64).reshape(3, 1) for key in ("mins", "maxs"))
    logs = start + (end - start) * np.linspace(0, 1, 2**16)
    coordinates = (np.sign(logs) * np.expm1(np.abs(logs))).astype(np.float32)
    alphas = np.arange(256) / 255 if version == 2 else (np.arange(256) / 204) ** 2
    logits = dc[3] if version == 1 else packing.logits(alphas)

    def decode(rows: slice, block: Gaussians[np.ndarray]) -> None:
        if entries is not None and degree:
            label = labels[0][rows].view("<u4")[:, 0] & (0xFFFF if version < 3 else 0xFFFFFF)
            entries.take(label, axis=0, out=block.sh, mode="clip")
        for axis in range(3):
            block.means[:, axis] = coordinates[axis].take(high[rows, axis].astype(np.uint16) << 8 | low[rows, axis])
            block.log_scales[:, axis] = log_scales[axis].take(scales[rows, axis])
            block.sh[:, axis, 0] = dc[axis].take(sh0[rows, axis])
        block.logit_opacities[:] = logits.take(sh0[rows, 3])
        three = packing.planes(quats[rows, :3])
        if version < 3:
            packing.set_planes(block.wxyz, packing.from_smallest_three(quats[rows, 3] & 3, three / 127.5 - 1))
        else:  # The rotation's axis, times its angle in half turns.
            turn = (three - 128) / 127
            angle = np.sqrt((turn * turn).sum(axis=0)) / 2
            packing.set_planes(block.wxyz, [np.cos(np.pi * angle), *turn * np.sinc(angle) * (np.pi / 2)])

    gaussians = assemble(path, count, degree, decode)
    if meta.get("model") == "2dgs":
        flatten(gaussians)
    origin = np.asarray_chkfinite(meta.get("ns_splat_origin", [0, 0, 0]), np.float64).reshape(3)
    return replace(gaussians, origin=origin, antialiased=meta.get("model") == "antialiased")


def _levels(section: dict[str, Any]) -> packing.Floats:
    """(channels, 256): what each byte stands for. Version 1 gives each channel a range, and later ones a codebook."""
    if "codebook" not in section:
        levels = np.linspace(np.ravel(section["mins"]), np.ravel(section["maxs"]), 256, axis=1, dtype=np.float32)
        return np.broadcast_to(levels, (max(3, len(levels)), 256))
    # JSON has no infinity: a writer's minus infinity arrives as null, which here is the lowest finite value.
    levels = np.array([-LOG_SCALE_LIMIT if level is None else level for level in section["codebook"]], np.float32)
    return np.broadcast_to(np.pad(levels, (0, 256 - len(levels)), "edge"), (3, 256))


def _read_palette(fetch: Fetch, section: dict[str, Any]) -> packing.Floats:
    """Shaped like `Gaussians.sh`, with a last entry of zeros for labels that are out of range."""
    name = section["files"][0]
    texture = _texture(fetch, name)
    # Version 1 leaves both the degree and the count to the texture's size.
    degree = section.get("bands", math.isqrt(texture.shape[1] // _PALETTE_ROW + 1) - 1)
    if degree not in range(harmonics.MAX_DEGREE + 1):
        raise InputError(f"SH degree {degree} is not supported, only 0 to 3")
    width = harmonics.coefficient_count(degree) - 1
    count = section.get("count", len(texture) * _PALETTE_ROW) if width else 0
    pixels = _first_pixels(texture, name, count * width).reshape(count, width, 4)
    entries = np.zeros((count + 1, 3, 1 + width), np.float32)
    for channel, levels in enumerate(_levels(section)):
        entries[:count, channel, 1:] = levels.take(pixels[:, :, channel])
    return entries
