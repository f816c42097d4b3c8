"""Whatever users give as a splat: a file, one of our runs, or a splatfacto run."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.captures.transforms import read_json
from ns_splat.files.inputs import INSTANCED, run_of
from ns_splat.files.refusal import blaming
from ns_splat.files.run_config import RunConfig
from ns_splat.files.run_folder import check_format, found_path, stored_path
from ns_splat.files.splatfacto import find_data, read_splatfacto
from ns_splat.files.splats import read_scene, read_splat, sog_index
from ns_splat.progress import working
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Source:
    gaussians: Gaussians[np.ndarray]
    """In the frame of `capture`, if there is one."""
    capture: Path | None = None
    """The photos that the run was trained on, if they still exist. Renders that stood in for photos are not."""
    foreign_split: bool = False
    """Whether they may have been trained on the photos that their run held out, as after splatfacto."""
    holdout: int | None = None
    """The `--holdout` of a run of ours."""
    held_out: tuple[str, ...] | None = None
    """The names of the photos that the run held out. None where that is unknown, as for a bare file."""
    left_out: tuple[str, ...] | None = None
    """The names of the photos that the run did not use. None if it has not checked its capture."""


@working("Reading the splat")
def load_splat(path: Path) -> Source:
    """Reads a splat file, a SOG folder, or a run's folder or `config.yml`. Executes nothing that they hold."""
    with blaming(path):
        folder = run_of(path)
        config_path = path / "config.yml" if folder == path else path
        if not folder.is_dir():
            return Source(read_splat(path))
        # splatfacto's exporter also calls its file splat.ply, so that name alone does not make a run ours.
        if (folder / "report.json").is_file():
            return _own_run(folder)
        if config_path.is_file():
            config = RunConfig.read(config_path)
            if config.ours:
                check_format(config.text("format"), config_path)
                return _own_run(folder)
            return Source(*read_splatfacto(config), foreign_split=True)
        if (folder / "splat.ply").is_file():
            return Source(read_splat(folder / "splat.ply"))
        if not sog_index(folder) and (runs := sorted(folder.glob("*/config.yml"))):
            raise InputError(f"{folder}: it holds runs; name one of them, such as {runs[-1].parent}")
    return Source(read_splat(folder))


def load_scene(path: Path) -> InstancedScene[np.ndarray]:
    """`load_splat`, with the instances kept if the file or the run has any."""
    folder = run_of(path)
    file = folder / INSTANCED if folder.is_dir() else path
    if not file.is_file():
        return InstancedScene(load_splat(path).gaussians)
    scene = read_scene(file)
    if not (folder / "splat.ply").is_file():
        return scene
    # The file's background is compressed. The expanded scene starts with the exact one.
    expanded = read_splat(folder / "splat.ply")
    return InstancedScene(expanded[: len(scene.background)], scene.templates) if len(expanded) == len(scene) else scene


def capture_facts(run: Path, capture: Path | None, generated: bool) -> dict[str, Any]:
    """What `report.json` says of the capture that shows the run's splat."""
    path, from_run = stored_path(capture, run) if capture else (None, None)
    return {"splat_capture": path, "splat_capture_from_run": from_run, "splat_capture_generated": generated}


def _own_run(folder: Path) -> Source:
    report = read_json(folder / "report.json") if (folder / "report.json").is_file() else {}
    check_format(report.get("format"), folder)
    if not (folder / "splat.ply").is_file():
        raise InputError(f"{folder}: the run has no splat.ply, because it has not finished or it refused its input")
    capture = _photos_of(report, folder)
    if capture and not capture.exists():
        logger.info("%s: its capture %s is gone", folder, capture)
        capture = None
    holdout = report["holdout"] if isinstance(report.get("holdout"), int) else None

    def names(key: str) -> tuple[str, ...] | None:
        known = isinstance(report.get(key), list) and not report.get("splat_capture_generated")
        return tuple(map(str, report[key])) if known else None

    gaussians = read_splat(folder / "splat.ply")
    foreign_split = bool(report.get("foreign_split"))
    return Source(gaussians, capture, foreign_split, holdout, names("held_out_photos"), names("left_out_photos"))


def capture_of(path: Path) -> Path | None:
    """The capture that `load_splat` would give, without reading the splat."""
    folder = run_of(path)
    if (folder / "report.json").is_file():
        return _photos_of(read_json(folder / "report.json"), folder)
    return find_data(RunConfig.read(folder / "config.yml")) if (folder / "config.yml").is_file() else None


def _photos_of(report: dict[str, Any], folder: Path) -> Path | None:
    report = report if "splat_capture" in report else _from_0_2(report, folder)
    if not report["splat_capture"] or report.get("splat_capture_generated"):
        return None
    return found_path(folder, str(report["splat_capture"]), str(report.get("splat_capture_from_run") or ""))


def _from_0_2(report: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Version 0.2 stated only the run's capture, which for `ground` is the collections."""
    method = report.get("method")
    named = Path(str(report.get("capture")))
    if not report.get("capture") or method == "ground":
        return report | capture_facts(folder, None, False)
    inside = named.name.startswith("views") and (folder / named.name).is_dir()
    return report | capture_facts(folder, folder / named.name if inside else named, inside and method == "instgs")
