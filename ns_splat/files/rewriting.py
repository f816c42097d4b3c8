"""From splat files or runs to another file, for `ns-splat`."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.inputs import INSTANCED, check_not_read, geodetic_origin_of, location_of, may_be_run, run_of
from ns_splat.files.outputs import check_replaceable, say_replaced
from ns_splat.files.splats import (
    DEFAULT_SPZ,
    SpzOptions,
    check_output,
    is_instanced,
    read_scene,
    read_splat,
    write_splat,
)
from ns_splat.scene import scene_edits
from ns_splat.scene.extent import typical_size
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.scene_edits import Scene

logger = logging.getLogger(__name__)

_MAX_ROUNDING = 0.1  # of a typical Gaussian's size


def load(path: Path, spz: SpzOptions) -> Gaussians[np.ndarray]:
    """A file's or a run's splat, with any instances expanded."""
    if not may_be_run(path):
        return read_splat(path, spz)
    from ns_splat.files.runs import load_splat

    return load_splat(path).gaussians


def load_for(output: Path, inputs: Sequence[Path], spz: SpzOptions, keep_location: bool = False) -> Scene:
    """All the inputs as one scene, if `output` may be written. Instances are kept if its format can hold them."""
    check_output(output, keep_location)
    for path in inputs:
        check_not_read(output, path)
    check_replaceable(output)
    return joined_inputs(inputs, [_load_scene(path, spz, is_instanced(output)) for path in inputs], keep_location)


def joined_inputs(inputs: Sequence[Path], scenes: Sequence[Scene], keep_location: bool) -> Scene:
    """The inputs' scenes as one. Raises InputError if they cannot be in the same frame."""
    for path, scene in zip(inputs[1:], scenes[1:], strict=True):
        _check_joinable(path, scene.background, inputs[0], scenes[0].background)
    if places := {place: path for path in inputs if (place := geodetic_origin_of(path))}:
        first, *others = places.values()
        if others:
            advice = "place one on the other with ns-train graphreg"
            raise InputError(f"{others[0]}: its zero is at another GPS position than that of {first}; {advice}")
        if not keep_location:
            logger.info(f"{first}: its coordinates are kept, but not the latitude and longitude of their zero")
    return scene_edits.united(scenes)


def save(
    scene: Scene, output: Path, spz: SpzOptions, exact: bool = False, location: Sequence[float] | None = None
) -> None:
    """The file states the `location` if one is given, whatever its format."""
    if exact and not is_instanced(output):
        raise InputError("--exact is for .instgs outputs; of the other formats, .ply and .glb are exact")
    with say_replaced(output):
        write_splat(scene, output, spz, exact, location, location is not None)
    instances = sum(len(template.placements) for template in scene.templates)
    logger.info(f"{output}: {len(scene):,} Gaussians" + (f", with {instances:,} instances" if instances else ""))


def convert(
    inputs: Sequence[Path],
    output: Path,
    spz: SpzOptions = DEFAULT_SPZ,
    sh_degree: int | None = None,
    exact: bool = False,
    budget: str | None = None,
    keep_location: bool = False,
) -> None:
    scene = load_for(output, inputs, spz, keep_location)
    location = location_of(inputs[0]) if keep_location else None
    write = partial(write_splat, spz=spz, exact=exact, geodetic_origin=location, keep_location=keep_location)
    save(reduced(scene, sh_degree, budget, output, write), output, spz, exact, location)


def reduced(
    scene: Scene, sh_degree: int | None, budget: str | None, output: Path, write: Callable[[Scene, Path], None]
) -> Scene:
    """The scene within `--sh-degree` and `--budget`. A size is that of the file which `write` makes."""
    if sh_degree is not None:
        scene = scene_edits.within_sh_degree(scene, sh_degree)
    if budget is None:
        return scene
    from ns_splat.shrinking import within_budget

    return within_budget(scene, budget, output, write)


def _load_scene(path: Path, spz: SpzOptions, keep_instances: bool) -> Scene:
    if not keep_instances:
        if (run_of(path) / INSTANCED).is_file():
            logger.info(f"{path}: its instances are expanded; only .instgs keeps them")
        return InstancedScene(load(path, spz))
    if not may_be_run(path):
        return read_scene(path, spz)
    from ns_splat.files.runs import load_scene

    return load_scene(path)


def _check_joinable(path: Path, added: Gaussians[np.ndarray], first_path: Path, first: Gaussians[np.ndarray]) -> None:
    if added.antialiased != first.antialiased:
        logger.warning(f"only one of {path} and {first_path} is antialiased; the result has the mode of {first_path}")
    apart = np.abs(added.origin - first.origin).max()
    if len(added) and apart * 2.0**-24 > _MAX_ROUNDING * typical_size(added):
        raise InputError(
            f"{path}: it lies {apart:,.0f} units from {first_path}, which is too far for one file's float32"
            " positions. Are they in the same frame?"
        )
