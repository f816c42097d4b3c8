"""What users read in the terminal. Their file names stay text: nothing here is parsed as markup."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from nerfstudio.utils.rich_utils import CONSOLE
from rich.text import Text

from ns_splat.errors import InputError
from shared_cuda import KernelError


def say(line: str) -> None:
    CONSOLE.print(Text(line), soft_wrap=True)


def fail(message: str) -> NoReturn:
    print(f"Error: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(1)


class _Notices(logging.Handler):
    def __init__(self, kept: list[str]) -> None:
        super().__init__()
        self.kept = kept

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.kept:
            self.kept.append(message)
            say(message)


@contextmanager
def noting(kept: list[str]) -> Iterator[None]:
    """Prints the `ns_splat` logger's notices, once each, and adds them to `kept`."""
    logger, handler = logging.getLogger("ns_splat"), _Notices(kept)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def refusing() -> Iterator[None]:
    """Ends the host's command with one line where input cannot be used."""
    try:
        yield
    except (InputError, KernelError, MemoryError) as error:
        fail(str(error))
