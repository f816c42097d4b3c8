"""Turns what goes wrong while parsing a file into the line that users see."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ns_splat.errors import InputError

_MALFORMED = (ValueError, TypeError, ArithmeticError, RecursionError, struct.error)


@contextmanager
def blaming(where: Path | str, *also: type[Exception]) -> Iterator[None]:
    """Re-raises errors of reading and of malformed content as an `InputError` that starts with `where`."""
    caught: tuple[type[Exception], ...] = (OSError, *_MALFORMED, *also)
    try:
        yield
    except KeyError as error:
        raise InputError(f"{where}: {error} is missing") from error
    except caught as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(f"{where}: {' '.join(cause.split())}") from error
