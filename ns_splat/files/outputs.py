"""What an output may replace: never a file of a run, and any other file only with a line that says so."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ns_splat.errors import InputError

logger = logging.getLogger(__name__)

_RUN_ENTRY = re.compile(
    r"splat\.ply|reference\.ply|scene\.instgs|instanced\.glb|report\.(html|json)|config\.yml"
    r"|nerfstudio_models|replaced|aligned|(capture|views|joined|collections|reconstructed|update)(-\d+)?"
)
"""The files and folders that a run writes. Anything else in its folder, such as a compressed copy, is the user's."""


def check_replaceable(path: Path) -> None:
    """Raises InputError if `path` is, or links to, a place where a run keeps one of its own files."""
    target = path.resolve()
    for entry in (target, *target.parents):
        if _RUN_ENTRY.fullmatch(entry.name) and _is_run(entry.parent):
            raise InputError(f"{path}: it belongs to the run in {entry.parent}; choose another name or folder")


def check_writable(path: Path) -> None:
    """Raises InputError unless a file can be written at `path`."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path}: it exists and is not a file")
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder {target.parent} does not exist")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"{path}: no permission to write there")


@contextmanager
def say_replaced(path: Path) -> Iterator[None]:
    """Around the writing of `path`: logs a line if that replaced a file."""
    existed = path.exists()
    yield
    if existed:
        logger.warning(f"Replaced the earlier {path}")


def _is_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("report.json", "request.json", "nerfstudio_models"))
