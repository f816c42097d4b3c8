"""Writes glTF's `KHR_gaussian_splatting`: `.glb`, or `.gltf` with its data inside."""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.splats import packing
from ns_splat.files.splats.gltf import EXTENSION, FLIP, SH_NAMES
from ns_splat.files.splats.gltf_buffers import CHUNK_HEADER, FLOAT, GLB_HEADER, UNSIGNED_BYTE, WIDTHS
from ns_splat.files.splats.limits import MAX_GLTF_JSON_BYTES
from ns_splat.files.splats.precision import bounds
from ns_splat.scene import harmonics
from ns_splat.scene.blocks import blocks, in_threads
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.similarity import Similarity

_VERTEX_DATA = 34962
_POINTS = 0
_SRGB = np.arange(256) / 255
_LINEAR_FROM_SRGB = packing.rounded(255 * np.where(_SRGB <= 0.04045, _SRGB / 12.92, ((_SRGB + 0.055) / 1.055) ** 2.4))
_DATA_URI = "data:application/octet-stream;base64,"


Meshes = Sequence[Gaussians[np.ndarray]]


def write(gaussians: Gaussians[np.ndarray], path: Path) -> None:
    _write([gaussians], [_node(0, Similarity(translation=gaussians.origin))], path)


def write_shared(scene: InstancedScene[np.ndarray], path: Path) -> None:
    """Instances that look alike share a mesh. The others get their own, which shares what they have in common."""
    background = scene.background
    meshes: list[Gaussians[np.ndarray]] = []
    nodes = []
    for template in scene.templates:
        mesh_of: dict[bytes, int] = {}
        for index, placement in enumerate(template.placements):
            look = template.offsets[index].decoded().tobytes()
            if look not in mesh_of:
                mesh_of[look] = len(meshes)
                meshes.append(replace(template.gaussians(index), antialiased=background.antialiased))
            nodes.append({"name": f"{template.label} {index + 1}".strip(), **_node(mesh_of[look], placement)})
    shared = len(meshes)
    if len(background):
        nodes.insert(0, {"name": "background", **_node(len(meshes), Similarity(translation=background.origin))})
        meshes.append(background)
    _write(meshes, nodes, path, shared)


def _node(mesh: int, world_from_mesh: Similarity) -> dict[str, Any]:
    flip = np.diag([*FLIP.xyz, 1.0])
    matrix = flip @ world_from_mesh.matrix @ flip
    if not np.array_equal(matrix[:3, :3], np.eye(3)):
        return {"mesh": mesh, "matrix": matrix.T.ravel().tolist()}
    return {"mesh": mesh, "translation": matrix[:3, 3].tolist()} if matrix[:3, 3].any() else {"mesh": mesh}


def _write(meshes: Meshes, nodes: list[dict[str, Any]], path: Path, shared: int = 0) -> None:
    """Equal attributes among the first `shared` meshes are stored once."""
    document = _document(meshes, nodes, shared)
    size = document["buffers"][0]["byteLength"]
    if path.suffix.lower() == ".gltf":
        _write_text(meshes, document, path)
        return
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    start = GLB_HEADER.size + len(text) + CHUNK_HEADER.size
    if start + size >= 2**32:
        raise InputError("the splat is larger than the 4 GiB that GLB holds: lower its SH degree or write PLY")
    with path.open("wb") as file:
        file.writelines([GLB_HEADER.pack(b"glTF", 2, start + size, len(text), b"JSON"), text])
        file.write(CHUNK_HEADER.pack(size, b"BIN\0"))
        for offset, content in _pieces(meshes, document):
            file.seek(start + offset)
            file.write(content)


def _write_text(meshes: Meshes, document: dict[str, Any], path: Path) -> None:
    size = document["buffers"][0]["byteLength"]
    document["buffers"][0]["uri"] = _DATA_URI
    before, uri, after = json.dumps(document).encode().partition(_DATA_URI.encode())
    if size * 4 / 3 + 4 + len(before + uri + after) > MAX_GLTF_JSON_BYTES:
        raise InputError("the splat is too large for .gltf, which holds it as text: write .glb")
    buffer = bytearray(size)
    for offset, content in _pieces(meshes, document):
        buffer[offset : offset + len(content)] = content
    with path.open("wb") as file:
        file.write(before + uri)
        file.writelines(base64.b64encode(buffer[span]) for span in blocks(size, 3 * 2**18))
        file.write(after)


def _attributes(block: Gaussians[np.ndarray]) -> dict[str, np.ndarray]:
    """In glTF's axes. `COLOR_0` is for viewers that draw only points, and is linear, as glTF requires."""
    count = len(block)
    width = block.sh.shape[2]
    opacities = packing.opacities(block.logit_opacities)
    sh = np.empty((width, 3 * count), np.float32)
    np.multiply(block.sh.reshape(-1, width).T, FLIP.sh[:width, None], out=sh)
    colours = _LINEAR_FROM_SRGB.take(packing.rounded(harmonics.colours(sh[0]) * 255)).reshape(-1, 3).T
    w, x, y, z = FLIP.wxyz @ packing.unit_quaternions(block.wxyz)
    return {
        "POSITION": block.means * FLIP.xyz,
        "COLOR_0": np.stack([*colours, packing.rounded(opacities * 255)], axis=1),
        f"{EXTENSION}:ROTATION": np.stack([x, y, z, w], axis=1),
        f"{EXTENSION}:SCALE": np.exp(block.log_scales),
        f"{EXTENSION}:OPACITY": opacities[:, None],
        **dict(zip(SH_NAMES, sh.reshape(width, count, 3), strict=False)),
    }


def _pieces(meshes: Meshes, document: dict[str, Any]) -> Iterator[tuple[int, memoryview]]:
    """The buffer's bytes, with their offsets."""
    for gaussians, mesh in zip(meshes, document["meshes"], strict=True):
        views = [document["bufferViews"][index] for index in mesh["primitives"][0]["attributes"].values()]
        spans = blocks(len(gaussians))
        for rows, attributes in zip(spans, in_threads(_attributes, map(gaussians.__getitem__, spans)), strict=True):
            for view, values in zip(views, attributes.values(), strict=True):
                yield view["byteOffset"] + rows.start * values[0].nbytes, values.data.cast("B")


def _document(meshes: Meshes, nodes: list[dict[str, Any]], shared: int) -> dict[str, Any]:
    views: list[dict[str, Any]] = []
    accessors: list[dict[str, Any]] = []
    known: dict[bytes, int] = {}
    primitives = [_primitive(mesh, views, accessors, known if n < shared else None) for n, mesh in enumerate(meshes)]
    return {
        "asset": {"version": "2.0", "generator": "ns-splat"},
        "extensionsUsed": [EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": list(range(len(nodes)))}],
        "nodes": nodes,
        "meshes": [{"primitives": [primitive]} for primitive in primitives],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": sum(view["byteLength"] for view in views)}],
    }


def _primitive(
    gaussians: Gaussians[np.ndarray],
    views: list[dict[str, Any]],
    accessors: list[dict[str, Any]],
    known: dict[bytes, int] | None,
) -> dict[str, Any]:
    """Adds a view and an accessor for each attribute, unless `known` has the accessor of one with the same values."""
    with np.errstate(over="ignore"):
        examples = _attributes(gaussians[:1] if known is None else gaussians)
    types = {width: name for name, width in WIDTHS.items()}
    attributes = {}
    for name, values in examples.items():
        digest = hashlib.sha256(name.encode() + values.tobytes()).digest()
        attributes[name] = len(views) if known is None else known.setdefault(digest, len(views))
        if attributes[name] < len(views):
            continue
        component = {"componentType": UNSIGNED_BYTE, "normalized": True} if values.itemsize == 1 else {}
        shape = {"count": len(gaussians), "type": types[values.shape[1]], "componentType": FLOAT}
        accessors.append({"bufferView": len(views), **shape, **component})
        offset = views[-1]["byteOffset"] + views[-1]["byteLength"] if views else 0
        length = len(gaussians) * values[0].nbytes
        views.append({"buffer": 0, "byteOffset": offset, "byteLength": length, "target": _VERTEX_DATA})
    corners = bounds(gaussians.means) * FLIP.xyz
    accessors[attributes["POSITION"]] |= {"min": corners.min(axis=0).tolist(), "max": corners.max(axis=0).tolist()}
    extension: dict[str, Any] = {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}
    if gaussians.antialiased:
        extension["extras"] = {"antialiased": True}
    return {"mode": _POINTS, "attributes": attributes, "extensions": {EXTENSION: extension}}
