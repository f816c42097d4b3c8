"""What users read in the terminal. Their file names stay text: nothing here is parsed as markup."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from ns_splat.errors import InputError
from ns_splat.host.step_table import continue_below
from shared_cuda import KernelError


def say(line: str) -> None:
    print(line, flush=True)
    continue_below()


def fail(message: str) -> NoReturn:
    print(f"Error: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(1)


@contextmanager
def refusing() -> Iterator[None]:
    """Ends the host's command with one line where input cannot be used."""
    try:
        yield
    except (InputError, KernelError, MemoryError) as error:
        fail(str(error))
