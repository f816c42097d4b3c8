"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an unused name beside `path`, with its suffix. What the block makes there becomes `path` if it succeeds.

    That may be a folder, where `path` is absent or an empty folder. A symbolic link is written through.
    """
    path = path.resolve()
    temporary = path.with_name(f".partial-{os.urandom(8).hex()}{path.suffix}")
    try:
        yield temporary
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)
