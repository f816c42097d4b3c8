"""Reads glTF's `KHR_gaussian_splatting`: every splat of the scene, placed by its node, as one."""

import io
import logging
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.refusal import parsing
from ns_splat.files.splats import packing
from ns_splat.files.splats.gltf_buffers import Gltf
from ns_splat.files.splats.limits import check_count
from ns_splat.files.splats.options import SpzOptions
from ns_splat.files.splats.rows import LOG_SCALE_LIMIT, assemble
from ns_splat.scene import harmonics
from ns_splat.scene.axis_flip import AxisFlip
from ns_splat.scene.blocks import for_blocks, joined, transform_in_place
from ns_splat.scene.extent import needs_origin, sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity

logger = logging.getLogger(__name__)

EXTENSION = "KHR_gaussian_splatting"
FLIP = AxisFlip([-1, -1, 1])
"""Between the PLY's axes and glTF's, where y is up: half a turn about z, as in PlayCanvas's tools."""
SH_NAMES = [f"{EXTENSION}:SH_DEGREE_{band}_COEF_{index}" for band in range(4) for index in range(2 * band + 1)]
_SPZ_EXTENSION = f"{EXTENSION}_compression_spz_2"
_GPU_INSTANCING = "EXT_mesh_gpu_instancing"
_COLOUR_SPACES = ("srgb_rec709_display", "lin_rec709_display")


def read(path: Path) -> Gaussians[np.ndarray]:
    with parsing("it", struct.error):
        gltf = Gltf(path)
        primitives = list(_primitives(gltf.json))
        if not primitives:
            raise InputError(f"it has no {EXTENSION} primitive: it is a mesh or a point cloud, not a Gaussian splat")
        check_count(sum(_count(gltf, primitive) for primitive, _ in primitives))
        if any(
            primitive["extensions"][EXTENSION].get("colorSpace") == _COLOUR_SPACES[1] for primitive, _ in primitives
        ):
            logger.info(f"{path}: its linear colours are converted to sRGB, in which they blend a little differently")
        return joined([_placed(_decode(gltf, primitive), world_from_node) for primitive, world_from_node in primitives])


def _count(gltf: Gltf, primitive: dict[str, Any]) -> int:
    return int(gltf.json["accessors"][primitive["attributes"]["POSITION"]]["count"])


def _primitives(document: dict[str, Any]) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Each splat primitive of the default scene, with the matrix of its node."""
    nodes = document.get("nodes", [])
    children = {child for node in nodes for child in node.get("children", [])}
    scenes = document.get("scenes") or [{"nodes": sorted(set(range(len(nodes))) - children)}]
    pending = [(index, np.eye(4)) for index in reversed(scenes[document.get("scene", 0)].get("nodes", []))]
    seen = set()
    while pending:
        index, world_from_parent = pending.pop()
        if index in seen:
            raise ValueError("its nodes do not form a tree")
        seen.add(index)
        node = nodes[index]
        world_from_node = world_from_parent @ _parent_from_node(node)
        pending += [(child, world_from_node) for child in reversed(node.get("children", []))]
        for primitive in document["meshes"][node["mesh"]]["primitives"] if "mesh" in node else []:
            if EXTENSION in primitive.get("extensions", {}):
                if _GPU_INSTANCING in node.get("extensions", {}):
                    raise InputError(f"its copies are placed by {_GPU_INSTANCING}, which is not supported")
                yield primitive, world_from_node


def _parent_from_node(node: dict[str, Any]) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    matrix = np.diag(np.array([*node.get("scale", [1, 1, 1]), 1], np.float64))
    if "rotation" in node:
        from scipy.spatial.transform import Rotation

        matrix[:3, :3] = Rotation.from_quat(node["rotation"]).as_matrix() @ matrix[:3, :3]
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def _decode(gltf: Gltf, primitive: dict[str, Any]) -> Gaussians[np.ndarray]:
    """In the node's frame, turned to the PLY's axes."""
    extension = primitive["extensions"][EXTENSION]
    for key, known in (("kernel", ("ellipse",)), ("colorSpace", _COLOUR_SPACES)):
        if extension.get(key, known[0]) not in known:
            raise InputError(f"its {key} {extension[key]!r} is not supported, only {' and '.join(known)}")
    inner = extension.get("extensions", {})
    for name in {*inner, *primitive["extensions"]} - {EXTENSION, _SPZ_EXTENSION}:
        if name in gltf.json.get("extensionsRequired", []):
            raise InputError(f"it requires the extension {name}, which is not supported")
    if _SPZ_EXTENSION in inner:
        from ns_splat.files.splats import spz

        content, size = gltf.view(inner[_SPZ_EXTENSION]["bufferView"])
        gaussians = spz.read_stream(gltf.path, io.BytesIO(content(slice(0, size)).data), SpzOptions())
        if len(gaussians) != _count(gltf, primitive):
            raise ValueError("its SPZ data and its accessors differ in length")
    else:
        gaussians = _decode_attributes(gltf, primitive)

    def convert(rows: slice) -> None:
        FLIP.in_place(gaussians[rows])
        if extension.get("colorSpace") == _COLOUR_SPACES[1]:
            _to_srgb(gaussians.sh[rows])

    for_blocks(convert, len(gaussians))
    return replace(gaussians, antialiased=gaussians.antialiased or extension.get("extras") == {"antialiased": True})


def _decode_attributes(gltf: Gltf, primitive: dict[str, Any]) -> Gaussians[np.ndarray]:
    attributes = primitive["attributes"]
    count = _count(gltf, primitive)
    if any(name.startswith(f"{EXTENSION}:SH_DEGREE_4") for name in attributes):
        raise InputError("SH degree 4 is not supported, only 0 to 3")
    degree = max((band for band in range(4) if SH_NAMES[band**2] in attributes), default=0)
    means = gltf.accessor(attributes["POSITION"], count, (3,))
    xyzw = gltf.accessor(attributes[f"{EXTENSION}:ROTATION"], count, (4,))
    scales = gltf.accessor(attributes[f"{EXTENSION}:SCALE"], count, (3,))
    opacities = gltf.accessor(attributes[f"{EXTENSION}:OPACITY"], count, (1,))
    sh = [gltf.accessor(attributes[name], count, (3,)) for name in SH_NAMES[: harmonics.coefficient_count(degree)]]
    # Scales were logarithms until shortly before the extension was ratified. Linear ones are never negative.
    logarithmic = any(for_blocks(lambda rows: (sample(scales(rows), 64) < 0).mean() > 0.1, count))

    def decode(rows: slice, block: Gaussians[np.ndarray]) -> None:
        block.means[...] = means(rows)
        block.log_scales[...] = scales(rows) if logarithmic else np.log(scales(rows))
        x, y, z, w = xyzw(rows).T
        packing.set_planes(block.wxyz, [w, x, y, z])
        block.logit_opacities[:] = packing.logits(opacities(rows)[:, 0])
        block.sh.reshape(-1, len(sh))[...] = np.stack([coefficient(rows).reshape(-1) for coefficient in sh]).T

    return assemble(gltf.path, count, degree, decode)


def _to_srgb(sh: np.ndarray) -> None:
    """Exact for the base colour, and to first order for what depends on the view."""
    linear = harmonics.colours(sh[:, :, 0])
    dark = linear <= 0.0031308
    curve = 1.055 * np.abs(linear) ** (1 / 2.4)
    sh *= np.where(dark, 12.92, curve / (2.4 * linear))[:, :, None]
    sh[:, :, 0] = harmonics.dc(np.where(dark, 12.92 * linear, curve - 0.055))


def _placed(gaussians: Gaussians[np.ndarray], world_from_node: np.ndarray) -> Gaussians[np.ndarray]:
    """A node may also stretch, shear or mirror. View-dependent colour follows only its rotation, as specified."""
    flip = np.diag([*FLIP.xyz, 1.0])
    matrix = np.asarray_chkfinite(flip @ world_from_node @ flip)
    linear = matrix[:3, :3]
    if np.array_equal(linear, np.eye(3)):
        moved = replace(gaussians, origin=matrix[:3, 3] + 0.0)
        return moved if needs_origin(moved) else moved.with_origin(np.zeros(3))
    if np.linalg.det(linear) < 0:
        mirror = AxisFlip([-1, 1, 1])
        for_blocks(lambda rows: mirror.in_place(gaussians[rows]), len(gaussians))
        linear = linear * mirror.xyz
    left, factors, right = np.linalg.svd(linear)
    if factors[2] <= 1e-12 * factors[0]:
        raise InputError("a node has a scale of zero, which leaves nothing of its splat")
    if factors[2] < factors[0] * (1 - 1e-5):
        stretch = right.T * (factors / factors[0]) @ right
        for_blocks(lambda rows: _stretch_in_place(gaussians[rows], stretch), len(gaussians))
    return transform_in_place(gaussians, Similarity(left @ right, matrix[:3, 3], float(factors[0])))


def _stretch_in_place(block: Gaussians[np.ndarray], stretch: np.ndarray) -> None:
    """Each stretched ellipsoid has new axes, which a singular value decomposition gives."""
    from scipy.spatial.transform import Rotation

    rotations = Rotation.from_quat(np.roll(block.wxyz, -1, axis=1)).as_matrix()
    axes, sizes, _ = np.linalg.svd(stretch @ (rotations * np.exp(block.log_scales.astype(np.float64))[:, None]))
    axes[:, :, 2] *= np.sign(np.linalg.det(axes))[:, None]
    block.means[...] = block.means @ stretch.T
    block.log_scales[...] = np.log(sizes).clip(-LOG_SCALE_LIMIT)
    block.wxyz[...] = np.roll(Rotation.from_matrix(axes).as_quat(), 1, axis=1)
