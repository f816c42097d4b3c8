"""What users read in the terminal. Their file names stay text: nothing here is parsed as markup."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from ns_splat import progress
from ns_splat.errors import InputError
from ns_splat.host.step_table import continue_below
from shared_cuda import KernelError


def say(line: str) -> None:
    print(line, flush=True)
    continue_below()


def fail(message: str) -> NoReturn:
    print(f"Error: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(1)


class _Notices(logging.Handler):
    def __init__(self, kept: list[str]) -> None:
        super().__init__()
        self.kept = kept

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.name == progress.logger.name:
            say(message)
        elif message not in self.kept:
            self.kept.append(message)
            say(message)


@contextmanager
def noting(kept: list[str]) -> Iterator[None]:
    """Prints the `ns_splat` logger's notices, once each, and adds them to `kept`. Prints progress too."""
    logger, handler = logging.getLogger("ns_splat"), _Notices(kept)
    levels = logger.level, progress.logger.level
    logger.setLevel(logging.INFO)
    progress.logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(levels[0])
        progress.logger.setLevel(levels[1])


@contextmanager
def refusing() -> Iterator[None]:
    """Ends the host's command with one line where input cannot be used."""
    try:
        yield
    except (InputError, KernelError, MemoryError) as error:
        fail(str(error))
