"""Splat files of every format, through one reader and one writer.

A format's module is imported when it is needed. Its errors give the cause, and the file's name is added here.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.refusal import blaming
from ns_splat.files.splats.options import DEFAULT_SPZ, SpzOptions
from ns_splat.files.splats.rows import assemble, is_sound
from ns_splat.progress import working
from ns_splat.scene.blocks import assign, for_blocks
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene

__all__ = [
    "DEFAULT_SPZ",
    "SpzOptions",
    "check_output",
    "is_instanced",
    "is_vacant",
    "read_geodetic_origin",
    "read_scene",
    "read_splat",
    "sog_index",
    "write_shared_meshes",
    "write_splat",
]

logger = logging.getLogger(__name__)

_SOG_INDEX = "meta.json"
_STREAMED_INDEX = "lod-meta.json"
_MODULES = {
    ".ply": "ply",
    ".splat": "splat",
    ".spz": "spz",
    ".sog": "sog",
    ".glb": "gltf",
    ".gltf": "gltf",
    ".instgs": "instanced",
}
_FOLDERS = {_SOG_INDEX: "sog", _STREAMED_INDEX: "sog_streamed"}
_LOCATED = ("ply", "sog", "spz")
_WRITERS = {"sog": "sog_writing", "sog_streamed": "sog_streamed_writing", "gltf": "gltf_writing"}


@working("Reading the splat")
def read_splat(path: Path, spz: SpzOptions = DEFAULT_SPZ) -> Gaussians[np.ndarray]:
    """A splat file or a SOG folder, as writable, contiguous, finite float32 arrays. Raises InputError."""
    with blaming(path, InputError):
        file = sog_index(path) or path
        if not file.is_file():
            raise InputError(f"it is a folder with no {_SOG_INDEX}, not a splat" if path.is_dir() else "no such file")
        name = _format_of(file)
        if file.stat().st_size == 0:
            raise InputError("the file is empty")
        return import_module(f"{__name__}.{name}").read(file, *([spz] if name == "spz" else []))


def sog_index(path: Path) -> Path | None:
    """The `lod-meta.json` or `meta.json` that `path` is or holds, if it names a SOG folder."""
    candidates = [path] if path.name in _FOLDERS else [path / _STREAMED_INDEX, path / _SOG_INDEX]
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def read_geodetic_origin(path: Path) -> tuple[float, float, float] | None:
    """The latitude, longitude and altitude from which a PLY's x, y and z are metres east, north and up, if it says."""
    if path.suffix.lower() != ".ply":
        return None
    with blaming(path, InputError):
        return import_module(f"{__name__}.ply").read_geodetic_origin(path)


def is_instanced(path: Path) -> bool:
    """Whether the name is that of the one format that keeps templates and instances."""
    return _MODULES.get(path.suffix.lower()) == "instanced"


def read_scene(path: Path, spz: SpzOptions = DEFAULT_SPZ) -> InstancedScene[np.ndarray]:
    """`read_splat`, which expands instances, but with them kept. Other formats have only a background."""
    if not (is_instanced(path) and path.is_file()):
        return InstancedScene(read_splat(path, spz))
    with blaming(path, InputError):
        return import_module(f"{__name__}.instanced").read_scene(path)


@working("Writing the splat")
def write_splat(
    splat: Gaussians[Any] | InstancedScene[Any],
    path: Path,
    spz: SpzOptions = DEFAULT_SPZ,
    exact: bool = False,
    geodetic_origin: Sequence[float] | None = None,
    keep_location: bool = False,
) -> None:
    """Writes the format that the suffix names, whole or not at all.

    `FOLDER/meta.json` is a SOG folder, and `FOLDER/lod-meta.json` a streamed SOG, whose coarser levels are merged here.
    Instances are expanded for every format but `.instgs`. Its background is compressed as a SOG, unless `exact`.
    A standard PLY states the `geodetic_origin`. The other formats are for sharing, and do so only with `keep_location`.
    """
    check_output(path, keep_location)
    with blaming(path, InputError):
        name = "compressed_ply" if path.name.lower().endswith(".compressed.ply") else _format_of(path)
        if len(splat) == 0:
            raise InputError("there are no Gaussians to write")
        scene = splat.numpy() if isinstance(splat, InstancedScene) else InstancedScene(splat.numpy())
        gaussians = scene.background if name == "instanced" else scene.expanded()
        arrays = gaussians.map(lambda array: np.ascontiguousarray(array, np.float32))
        if name != "ply":
            arrays = _sound(arrays, path)
        module = import_module(f"{__name__}.{_WRITERS.get(name, name)}")
        place = [geodetic_origin] if name == "ply" or keep_location else []
        if path.name in _FOLDERS:
            with replacing(path.parent) as folder:
                module.write_folder(arrays, folder, *place)
        else:
            with replacing(path) as temporary:
                content = replace(scene, background=arrays) if name == "instanced" else arrays
                options: dict[str, list[Any]] = {"spz": [spz], "instanced": [exact]}
                module.write(content, temporary, *options.get(name, []), *place)
    if name == "splat" and (arrays.sh_degree or arrays.antialiased):
        logger.info(f"{path}: .splat keeps neither view-dependent colour nor the antialiased mode")


@working("Writing the splat")
def write_shared_meshes(scene: InstancedScene[Any], path: Path) -> None:
    """Writes glTF with a node for each instance. Those of a template share the data that they have in common."""
    check_output(path)
    with blaming(path, InputError):
        if _format_of(path) != "gltf":
            raise InputError("only .glb and .gltf can share meshes")
        if not scene.templates:
            raise InputError("the splat has no instances that could share a mesh")
        with replacing(path) as temporary:
            import_module(f"{__name__}.gltf_writing").write_shared(scene.numpy(), temporary)


def check_output(path: Path, keep_location: bool = False) -> None:
    """Raises InputError unless `path` names a known format in a place that can be written."""
    with blaming(path, InputError):
        if _format_of(path) not in _LOCATED and keep_location:
            raise InputError("--keep-location is for .ply, .compressed.ply, .sog, .spz and .html outputs")
        target = path.resolve()
        if path.name in _FOLDERS:
            target = target.parent
            if target.exists() and any(target.iterdir()):
                raise InputError("a SOG folder must be new or empty")
        elif target.exists() and not target.is_file():
            raise InputError("it exists and is not a file")
        if not target.parent.is_dir():
            raise InputError(f"the folder {target.parent} does not exist")
        if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
            raise InputError("no permission to write there")


def is_vacant(path: Path) -> bool:
    """Whether an output would replace nothing, and its place exists. A SOG folder may be absent or empty."""
    if path.name in _FOLDERS:
        path = path.parent
        if path.is_dir():
            return not any(path.iterdir())
    return not path.exists() and path.parent.is_dir()


def _format_of(path: Path) -> str:
    if path.name in _FOLDERS:
        return _FOLDERS[path.name]
    if path.suffix.lower() not in _MODULES:
        what = f"the format {path.suffix}" if path.suffix else "a name with no suffix"
        raise InputError(f"{what} is not supported; splats are .compressed.ply, {', '.join(_MODULES)}")
    return _MODULES[path.suffix.lower()]


def _sound(gaussians: Gaussians[np.ndarray], path: Path) -> Gaussians[np.ndarray]:
    """As reading would leave them: one NaN would spoil a quantiser's range for all."""
    if all(for_blocks(lambda rows: is_sound(gaussians[rows]), len(gaussians))):
        return gaussians
    copy = assemble(path, len(gaussians), gaussians.sh_degree, lambda rows, block: assign(block, gaussians[rows]))
    return replace(copy, origin=gaussians.origin, antialiased=gaussians.antialiased)
