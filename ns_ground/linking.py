"""Photos under a second name. Memory cards, FAT drives and many network shares have no symbolic links."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def link(path: Path, target: Path, files: Mapping[Path, Path]) -> None:
    """Where no link can be made, `path` gets copies of the `files` that it must show, by their places below it."""
    try:
        path.symlink_to(target)
    except OSError:
        for place, file in files.items():
            copy(file, path / place)
