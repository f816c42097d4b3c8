"""From splat files or runs to another file, for `ns-splat`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ns_splat.files.inputs import RUN_CONFIGS, check_not_read
from ns_splat.files.splats import DEFAULT_SPZ, SpzOptions, check_output, is_instanced, read_splat, write_splat
from ns_splat.scene.blocks import joined
from ns_splat.scene.gaussians import Gaussians

logger = logging.getLogger(__name__)


def may_be_run(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in RUN_CONFIGS


def load(path: Path, spz: SpzOptions) -> Gaussians[np.ndarray]:
    if not may_be_run(path):
        return read_splat(path, spz)
    from ns_splat.files.runs import load_splat

    return load_splat(path).gaussians


def load_for(output: Path, inputs: Sequence[Path], spz: SpzOptions) -> Gaussians[np.ndarray]:
    """All of them as one, if `output` can be written and is none of them."""
    _check(output, inputs)
    splats = [load(path, spz) for path in inputs]
    if len({splat.antialiased for splat in splats}) > 1:
        logger.warning(f"only some inputs are antialiased; the result has the mode of {inputs[0]}")
    return joined(splats)


def save(gaussians: Gaussians[np.ndarray], output: Path, spz: SpzOptions) -> None:
    write_splat(gaussians, output, spz)
    logger.info(f"{output}: {len(gaussians):,} Gaussians")


def convert(inputs: Sequence[Path], output: Path, spz: SpzOptions = DEFAULT_SPZ, sh_degree: int | None = None) -> None:
    """Instances are kept where one whole scene goes to a format that has them."""
    whole = len(inputs) == 1 and sh_degree is None
    if whole and is_instanced(output) and (may_be_run(inputs[0]) or is_instanced(inputs[0])):
        from ns_splat.files.runs import load_scene

        _check(output, inputs)
        write_splat(load_scene(inputs[0]), output)
        return
    gaussians = load_for(output, inputs, spz)
    save(gaussians if sh_degree is None else gaussians.with_sh_degree(min(sh_degree, gaussians.sh_degree)), output, spz)


def _check(output: Path, inputs: Sequence[Path]) -> None:
    check_output(output)
    for path in inputs:
        check_not_read(output, path)
