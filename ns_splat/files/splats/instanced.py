"""`.instgs`: an instanced scene as a zip, with `index.json` to say what it holds.

Templates are NumPy arrays. The background is exact arrays in version 1, and the files of a SOG in version 2.
"""

from __future__ import annotations

import json
import logging
import math
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.refusal import parsing
from ns_splat.files.splats import sog, sog_writing
from ns_splat.files.splats.limits import MAX_GAUSSIANS, MAX_INSTANCES, check_count
from ns_splat.files.splats.rows import is_sound
from ns_splat.scene import harmonics
from ns_splat.scene.gaussians import PARAMETERS, Gaussians
from ns_splat.scene.instanced import OFFSET_PLANES, SHAPE_PLANES, InstancedScene, Rounded, Template
from ns_splat.scene.similarity import Similarity

logger = logging.getLogger(__name__)

FORMAT = "instgs"
_EXACT = 1
_COMPACT = 2
_INDEX = "index.json"
_MAX_INDEX_BYTES = 2**22
_PLANES = {"shapes": np.int16, "harmonics": np.int8, "offsets": np.int8}


def write(scene: InstancedScene[np.ndarray], path: Path, exact: bool) -> None:
    background = scene.background
    textures = {} if exact or not len(background) else _as_sog(background)
    arrays = {} if textures else {f"background/{name}": array for name, array in background.parameters().items()}
    entries = []
    for number, template in enumerate(scene.templates):
        for name in _PLANES:
            planes = getattr(template, name)
            arrays |= {f"{number}/{name}": planes.values, f"{number}/{name}_steps": planes.steps}
        arrays[f"{number}/world_from_template"] = np.stack([placement.matrix for placement in template.placements])
        sizes = {"gaussians": len(template), "sh_degree": template.sh_degree, "instances": len(template.placements)}
        entries.append({"label": template.label, **sizes})
    _check_size(len(background), entries)
    index = {
        "format": FORMAT,
        "version": _COMPACT if textures else _EXACT,
        "origin": background.origin.tolist(),
        "antialiased": background.antialiased,
        "background": {"gaussians": len(background), "sh_degree": background.sh_degree},
        "templates": entries,
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_INDEX, json.dumps(index, indent=1))
        for name, content in textures.items():
            archive.writestr(f"background/{name}", content, zipfile.ZIP_STORED)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array), version=(1, 0))


def _check_size(background: int, templates: list[dict[str, Any]]) -> None:
    if sum(abs(entry["instances"]) for entry in templates) > MAX_INSTANCES:
        raise InputError(f"it declares more than {MAX_INSTANCES:,} instances")
    if abs(background) + sum(abs(entry["gaussians"] * entry["instances"]) for entry in templates) > MAX_GAUSSIANS:
        raise InputError(f"its instances come to more than {MAX_GAUSSIANS:,} Gaussians")


def _as_sog(background: Gaussians[np.ndarray]) -> dict[str, bytes]:
    """The files of a SOG, or none if that would blur the background. The index holds the origin."""
    try:
        return dict(sog_writing.encode_files(replace(background, origin=np.zeros(3))))
    except InputError:
        logger.info("The background is too wide for its detail to be compressed, so it is stored exactly.")
        return {}


def read(path: Path) -> Gaussians[np.ndarray]:
    scene = read_scene(path)
    check_count(len(scene))
    if scene.templates:
        logger.info(f"{path}: its {sum(len(each.placements) for each in scene.templates):,} instances are expanded")
    return scene.expanded()


def read_scene(path: Path) -> InstancedScene[np.ndarray]:
    damage = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
    with parsing("it", *damage), zipfile.ZipFile(path) as archive:
        with archive.open(_INDEX) as member:
            index = json.loads(member.read(_MAX_INDEX_BYTES))
        if index["format"] != FORMAT:
            raise InputError("it is not an instanced scene")
        if index["version"] not in (_EXACT, _COMPACT):
            raise InputError(f"it has version {index['version']} of the format, and this ns-splat reads 1 and 2")
        entries = index["templates"]
        count = index["background"]["gaussians"]
        _check_size(count, entries)
        if index["version"] == _EXACT:
            background = _exact_background(archive, count, _coefficients(index["background"]))
        else:
            background = sog.read(path).with_origin(np.zeros(3))
        if len(background) != count:
            raise ValueError("its background is not as its index says")
        origin = np.array(index["origin"], np.float64).reshape(3)
        if not np.isfinite(origin).all() or (count and not is_sound(background)):
            raise ValueError("its background has values that are not finite")
        templates = tuple(_template(archive, number, entry) for number, entry in enumerate(entries))
        return InstancedScene(replace(background, origin=origin, antialiased=bool(index["antialiased"])), templates)


def _exact_background(archive: zipfile.ZipFile, count: int, coefficients: int) -> Gaussians[np.ndarray]:
    shapes = zip(PARAMETERS, [(count, 3), (count, 3), (count, 4), (count,), (count, 3, coefficients)], strict=True)
    arrays: dict[str, Any] = {name: _array(archive, f"background/{name}", shape, np.float32) for name, shape in shapes}
    return Gaussians(**arrays)


def _coefficients(entry: dict[str, Any]) -> int:
    if entry["sh_degree"] not in range(harmonics.MAX_DEGREE + 1):
        raise InputError(f"SH degree {entry['sh_degree']} is not supported, only 0 to {harmonics.MAX_DEGREE}")
    return harmonics.coefficient_count(entry["sh_degree"])


def _template(archive: zipfile.ZipFile, number: int, entry: dict[str, Any]) -> Template:
    count = entry["gaussians"]
    copies = entry["instances"]
    if min(count, copies) < 1:
        raise ValueError("a template is empty")
    rows = [(SHAPE_PLANES,), (3, _coefficients(entry)), (copies, OFFSET_PLANES)]
    shapes, colours, offsets = planes = [
        Rounded(
            _array(archive, f"{number}/{name}", (*shape, count), kind),
            _array(archive, f"{number}/{name}_steps", shape, np.float32),
        )
        for (name, kind), shape in zip(_PLANES.items(), rows, strict=True)
    ]
    matrices = _array(archive, f"{number}/world_from_template", (copies, 4, 4), np.float64)
    template = Template(shapes, colours, offsets, tuple(map(Similarity.from_matrix, matrices)), str(entry["label"]))
    if not (all(np.isfinite(127 * each.steps).all() for each in planes) and is_sound(template.gaussians())):
        raise ValueError("a template has values that are not finite")
    return template


def _array(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...], kind: Any) -> np.ndarray:
    """Nothing is allocated for an array that is not as the index says."""
    with archive.open(f"{name}.npy") as member:
        np.lib.format.read_magic(member)
        if np.lib.format.read_array_header_1_0(member) != (shape, False, np.dtype(kind)):
            raise ValueError(f"{name} is not as its index says")
        return np.frombuffer(member.read(math.prod(shape) * np.dtype(kind).itemsize), kind).reshape(shape).copy()
