"""Turns what goes wrong with a file into the line that users see."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ns_splat.errors import InputError

_MALFORMED = (ValueError, TypeError, ArithmeticError, RecursionError, struct.error)


@contextmanager
def blaming(where: Path | str, *also: type[Exception]) -> Iterator[None]:
    """Re-raises errors of the system and of malformed content as an `InputError` that starts with `where`."""
    caught: tuple[type[Exception], ...] = (OSError, *_MALFORMED, *also)
    try:
        yield
    except KeyError as error:
        raise InputError(f"{where}: {error} is missing") from error
    except MemoryError as error:
        raise InputError(f"{where}: it does not fit in this machine's memory") from error
    except caught as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(f"{where}: {' '.join(cause.split())}") from error


@contextmanager
def parsing(what: str, *also: type[Exception]) -> Iterator[None]:
    """Inside `blaming`: what goes wrong in following a file's own description of itself is damage to `what`."""
    caught: tuple[type[Exception], ...] = (*_MALFORMED, IndexError, AttributeError, *also)
    try:
        with np.errstate(all="ignore"):
            yield
    except KeyError as error:
        raise InputError(f"{what} lacks {error}") from error
    except caught as error:
        raise InputError(f"{what} is damaged or truncated ({error})") from error
