"""Seconds that nerfstudio's commands would otherwise spend on nothing, once they open one of our runs."""

import atexit
import gc
import sys
from pathlib import Path


def spare_garbage_searches() -> None:
    """Python would search the host's modules for garbage now and then, and several times more as the process ends.

    What is frozen is never finalised, so a file that is left open is not flushed. Users' own programs are left alone.
    """
    if Path(sys.argv[0]).name.startswith("ns-"):
        gc.freeze()
        atexit.register(gc.freeze)
