"""Imports the libraries that cannot be installed on every machine."""

from __future__ import annotations

import importlib
import signal
import threading
from typing import Any, Literal

from ns_splat.errors import InputError


def require(library: Literal["pycolmap", "poselib"], task: str) -> Any:
    """The library's module. Where it is missing, InputError says that `task`, such as "Posing photos", needs it."""
    try:
        module = importlib.import_module(library)
    except ModuleNotFoundError as error:
        if error.name != library:
            raise
        raise InputError(
            f"{task} needs {library}, which is not installed. PyPI has no build of it for Linux on ARM: "
            "build it from its source there, or do this step on another machine."
        ) from error
    handler = signal.getsignal(signal.SIGTERM)
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # Importing pycolmap takes the signal over, behind Python's back.
    return module
