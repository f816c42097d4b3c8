"""Seconds that nerfstudio's commands would otherwise spend on nothing."""

import atexit
import gc
import inspect
import sys
from pathlib import Path


def spare_garbage_searches() -> None:
    """Python would search the host's modules for garbage now and then, and several times more as the process ends.

    What is frozen is never finalised, so a file that is left open is not flushed. Users' own programs are left alone.
    """
    if Path(sys.argv[0]).name.startswith("ns-"):
        gc.freeze()
        atexit.register(gc.freeze)


def spare_module_searches() -> None:
    """After loading its plugins, the host calls `inspect.stack` for each method that it advertises.

    For every frame that has no file, that searches all loaded modules and finds none, which takes a third of a
    command's start. This notes the same answer in inspect's own cache.
    """
    frozen = ("importlib._bootstrap", "importlib._bootstrap_external", "runpy")
    for name in ("<string>", *(f"<frozen {module}>" for module in frozen)):
        inspect.modulesbyfile.setdefault(name, "")
