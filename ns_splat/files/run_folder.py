"""A run's folder: the version of its format, and what an earlier run left in it."""

from __future__ import annotations

import itertools
import logging
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from ns_splat.errors import InputError

logger = logging.getLogger(__name__)

FORMAT = 2
"""Of `config.yml`, `report.json` and checkpoints. It rises with a change that earlier versions would misread."""
CHECKPOINTS = "nerfstudio_models"
_REPORTS = ("report.json", "report.html")


def check_format(stated: object, source: object) -> None:
    """What states none is from before runs did, and has format 1."""
    if str(stated or 1) not in map(str, range(1, FORMAT + 1)):
        later = f"it was written by a later version of ns-splat, in format {stated}"
        raise InputError(f"{source}: {later}; this one reads up to {FORMAT}, so upgrade it")


def stored_path(path: Path, run: Path) -> tuple[str, str]:
    """The two names under which a run stores a capture's path, for `found_path`. One inside the run moves with it."""
    from_run = os.path.relpath(path, run)
    return from_run if path.is_relative_to(run) else str(path), from_run


def found_path(run: Path, path: str, from_run: str | None) -> Path:
    """Where a stored path is now: where it was, or else where a move together with the run has taken it."""
    moved = Path(os.path.abspath(run / (from_run or path)))
    return moved if moved.exists() and not (run / path).exists() else (run / path).absolute()


def checkpoints_in(folder: Path) -> dict[int, Path]:
    """The files that are named as nerfstudio names checkpoints, by step."""
    named = ((re.fullmatch(r"step-(\d+)\.ckpt", path.name), path) for path in folder.glob("*.ckpt"))
    return {int(match[1]): path for match, path in named if match}


def holds_run(folder: Path) -> bool:
    return (folder / "splat.ply").exists() or any((folder / CHECKPOINTS).glob("*.ckpt"))


def make_room(run: Path, results: Sequence[str]) -> None:
    """Moves the checkpoints and results of an earlier run in this folder to `replaced/N`."""
    if holds_run(run):
        places = (run / "replaced" / str(number) for number in itertools.count(1))
        kept = next(place for place in places if not place.exists())
        kept.mkdir(parents=True)
        for name in ("config.yml", "splat.ply", *_REPORTS, *results, CHECKPOINTS):
            if (run / name).exists():
                shutil.move(run / name, kept / name)
        logger.info(f"The run that was in this folder is now in {kept}.")
    for name in _REPORTS:  # Those of a refusal.
        (run / name).unlink(missing_ok=True)
