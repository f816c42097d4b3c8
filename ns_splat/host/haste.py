"""Seconds that the host's commands would otherwise spend on nothing, before and after their work."""

import atexit
import gc
import inspect
import sys
from pathlib import Path

_SOURCELESS = ("<string>", "<frozen runpy>", "<frozen importlib._bootstrap>", "<frozen importlib._bootstrap_external>")


def spare_module_searches() -> None:
    """Changes no result, so it is safe for the host's other methods, whose commands load us too."""
    # After the plugins, the host calls inspect.stack() for each method that it could install. That searches all
    # modules for every frame that has no file, and finds none. This is where it keeps its other answers.
    inspect.modulesbyfile.update(dict.fromkeys(_SOURCELESS, ""))  # type: ignore[arg-type]


def spare_garbage_searches() -> None:
    """Python would search the host's modules for garbage now and then, and several times more as the process ends.

    What is frozen is never finalised, so a file that is left open is not flushed. Users' own programs are left alone.
    """
    if Path(sys.argv[0]).name.startswith("ns-"):
        gc.freeze()
        atexit.register(gc.freeze)
