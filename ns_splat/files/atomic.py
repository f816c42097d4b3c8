"""Writing a file whole or not at all."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PARTIAL = ".partial-"


@contextmanager
def replacing(path: Path, within: Path | None = None) -> Iterator[Path]:
    """Yields an unused name beside `path`, with its suffix. What the block makes there becomes `path` if it succeeds.

    That may be a folder, where `path` is absent or an empty folder. A symbolic link is written through. The name is
    `within` another folder, if one is given.
    """
    path = path.resolve()
    temporary = (within or path.parent) / f"{_PARTIAL}{os.urandom(8).hex()}{path.suffix}"
    try:
        yield temporary
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # A failed write does not say to which file.
            error.filename = str(path)
        raise
    finally:
        _remove(temporary)


def sweep(folder: Path, age: float = 0.0) -> None:
    """Removes what killed processes left half written, if it has lain there for `age` seconds."""
    for path in folder.glob(f"{_PARTIAL}*"):
        if not age or time.time() - path.stat().st_mtime > age:
            _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
