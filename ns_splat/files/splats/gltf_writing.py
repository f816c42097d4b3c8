"""Writes glTF's `KHR_gaussian_splatting`: `.glb`, or `.gltf` with its data inside."""

import base64
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.splats import packing
from ns_splat.files.splats.gltf import EXTENSION, FLIP, SH_NAMES
from ns_splat.files.splats.gltf_buffers import CHUNK_HEADER, FLOAT, GLB_HEADER, UNSIGNED_BYTE, WIDTHS
from ns_splat.files.splats.limits import MAX_GLTF_JSON_BYTES
from ns_splat.scene.blocks import blocks, in_threads
from ns_splat.scene.gaussians import Gaussians

_VERTEX_DATA, _POINTS = 34962, 0
_DATA_URI = "data:application/octet-stream;base64,"


def write(gaussians: Gaussians[np.ndarray], path: Path) -> None:
    document = _document(gaussians)
    size = document["buffers"][0]["byteLength"]
    if path.suffix.lower() == ".gltf":
        _write_text(gaussians, document, path)
        return
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    start = GLB_HEADER.size + len(text) + CHUNK_HEADER.size
    if start + size >= 2**32:
        raise InputError("the splat is larger than the 4 GiB that GLB holds: lower its SH degree or write PLY")
    with path.open("wb") as file:
        file.writelines([GLB_HEADER.pack(b"glTF", 2, start + size, len(text), b"JSON"), text])
        file.write(CHUNK_HEADER.pack(size, b"BIN\0"))
        for offset, content in _pieces(gaussians, document):
            file.seek(start + offset)
            file.write(content)


def _write_text(gaussians: Gaussians[np.ndarray], document: dict[str, Any], path: Path) -> None:
    size = document["buffers"][0]["byteLength"]
    document["buffers"][0]["uri"] = _DATA_URI
    before, uri, after = json.dumps(document).encode().partition(_DATA_URI.encode())
    if size * 4 / 3 + 4 + len(before + uri + after) > MAX_GLTF_JSON_BYTES:
        raise InputError("the splat is too large for .gltf, which holds it as text: write .glb")
    buffer = bytearray(size)
    for offset, content in _pieces(gaussians, document):
        buffer[offset : offset + len(content)] = content
    with path.open("wb") as file:
        file.write(before + uri)
        file.writelines(base64.b64encode(buffer[span]) for span in blocks(size, 3 * 2**18))
        file.write(after)


def _attributes(block: Gaussians[np.ndarray]) -> dict[str, np.ndarray]:
    """In glTF's axes. `COLOR_0` is for viewers that draw only points."""
    count, width = len(block), block.sh.shape[2]
    opacities = packing.opacities(block.logit_opacities)
    sh = np.empty((width, 3 * count), np.float32)
    np.multiply(block.sh.reshape(-1, width).T, FLIP.sh[:width, None], out=sh)
    colours = packing.rounded(packing.colours(sh[0]) * 255).reshape(-1, 3).T
    w, x, y, z = FLIP.wxyz @ packing.unit_quaternions(block.wxyz)
    return {
        "POSITION": block.means * FLIP.xyz,
        "COLOR_0": np.stack([*colours, packing.rounded(opacities * 255)], axis=1),
        f"{EXTENSION}:ROTATION": np.stack([x, y, z, w], axis=1),
        f"{EXTENSION}:SCALE": np.exp(block.log_scales),
        f"{EXTENSION}:OPACITY": opacities[:, None],
        **dict(zip(SH_NAMES, sh.reshape(width, count, 3), strict=False)),
    }


def _pieces(gaussians: Gaussians[np.ndarray], document: dict[str, Any]) -> Iterator[tuple[int, memoryview]]:
    """The buffer's bytes, with their offsets."""
    spans = blocks(len(gaussians))
    for rows, attributes in zip(spans, in_threads(lambda rows: _attributes(gaussians[rows]), spans), strict=True):
        for view, values in zip(document["bufferViews"], attributes.values(), strict=True):
            yield view["byteOffset"] + rows.start * values[0].nbytes, values.data.cast("B")


def _document(gaussians: Gaussians[np.ndarray]) -> dict[str, Any]:
    with np.errstate(over="ignore"):
        examples = _attributes(gaussians[:1])
    types = {width: name for name, width in WIDTHS.items()}
    views: list[dict[str, Any]] = []
    accessors: list[dict[str, Any]] = []
    size = 0
    for example in examples.values():
        component = {"componentType": UNSIGNED_BYTE, "normalized": True} if example.itemsize == 1 else {}
        shape = {"count": len(gaussians), "type": types[example.size], "componentType": FLOAT}
        accessors.append({"bufferView": len(views), **shape, **component})
        length = len(gaussians) * example.nbytes
        views.append({"buffer": 0, "byteOffset": size, "byteLength": length, "target": _VERTEX_DATA})
        size += length
    corners = np.array([(axis.min(), axis.max()) for axis in gaussians.means.T]).T * FLIP.xyz
    accessors[0] |= {"min": corners.min(axis=0).tolist(), "max": corners.max(axis=0).tolist()}
    extension: dict[str, Any] = {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}
    if gaussians.antialiased:
        extension["extras"] = {"antialiased": True}
    attributes = {name: index for index, name in enumerate(examples)}
    placement = {"translation": (gaussians.origin * FLIP.xyz).tolist()} if gaussians.origin.any() else {}
    return {
        "asset": {"version": "2.0", "generator": "ns-splat"},
        "extensionsUsed": [EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, **placement}],
        "meshes": [{"primitives": [{"mode": _POINTS, "attributes": attributes, "extensions": {EXTENSION: extension}}]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": size}],
    }
