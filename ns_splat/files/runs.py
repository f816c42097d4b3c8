"""Whatever users give as a splat: a file, one of our runs, or a splatfacto run."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.captures.refusal import blaming
from ns_splat.files.captures.transforms import read_json
from ns_splat.files.inputs import INSTANCED, RUN_CONFIGS
from ns_splat.files.run_config import RunConfig
from ns_splat.files.splatfacto import read_splatfacto
from ns_splat.files.splats import read_scene, read_splat
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Source:
    gaussians: Gaussians[np.ndarray]
    """In the frame of `capture`, if there is one."""
    capture: Path | None = None
    """What the run was trained on, if that still exists."""
    foreign_split: bool = False
    """Whether they may have been trained on the photos that their run held out, as after splatfacto."""
    holdout: int | None = None
    """The `--holdout` of a run of ours."""


def load_splat(path: Path) -> Source:
    """Reads a splat file, a SOG folder, or a run's folder or `config.yml`. Executes nothing that they hold."""
    with blaming(path):
        folder, config_path = (path.parent, path) if _is_config(path) else (path, path / "config.yml")
        if not folder.is_dir():
            return Source(read_splat(path))
        # splatfacto's exporter also calls its file splat.ply, so that name alone does not make a run ours.
        if (folder / "report.json").is_file():
            return _own_run(folder)
        if config_path.is_file():
            config = RunConfig.read(config_path)
            if config.ours:
                return _own_run(folder)
            return Source(*read_splatfacto(config), foreign_split=True)
        if (folder / "splat.ply").is_file():
            return Source(read_splat(folder / "splat.ply"))
        if not (folder / "meta.json").exists() and (runs := sorted(folder.glob("*/config.yml"))):
            raise InputError(f"{folder}: it holds runs; name one of them, such as {runs[-1].parent}")
    return Source(read_splat(folder))


def load_scene(path: Path) -> InstancedScene[np.ndarray]:
    """`load_splat`, with the instances kept if the file or the run has any."""
    folder = path.parent if _is_config(path) else path
    file = folder / INSTANCED if folder.is_dir() else path
    return read_scene(file) if file.is_file() else InstancedScene(load_splat(path).gaussians)


def _is_config(path: Path) -> bool:
    return path.suffix.lower() in RUN_CONFIGS and path.is_file()


def _own_run(folder: Path) -> Source:
    if not (folder / "splat.ply").is_file():
        raise InputError(f"{folder}: the run has no splat.ply, because it has not finished or it refused its input")
    report = read_json(folder / "report.json") if (folder / "report.json").is_file() else {}
    capture = Path(str(report["capture"])) if report.get("capture") else None
    gaussians = read_splat(folder / "splat.ply")
    if report.get("method") == "ground":  # Its capture is the collections, which the splat was not trained on.
        capture = None
    elif capture and capture.name.startswith("views") and (folder / capture.name).is_dir():
        capture = (folder / capture.name).absolute()  # The run's own, which moves with it.
    elif capture and not capture.exists():
        logger.info("%s: its capture %s is gone", folder, capture)
        capture = None
    holdout = report["holdout"] if isinstance(report.get("holdout"), int) else None
    return Source(gaussians, capture, bool(report.get("foreign_split")), holdout)
