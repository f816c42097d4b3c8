"""Reading the arguments of nerfstudio's commands, which do not pass them on to a method.

Its version is pinned, so the names of its functions and their variables are known.
"""

from __future__ import annotations

import inspect
import traceback
from typing import Any


def variable_of(function: str, name: str) -> Any:
    """A local variable of the nerfstudio function that has led to this call, or None if it has not."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_qualname == function and "nerfstudio" in frame.f_code.co_filename:
            return frame.f_locals.get(name)
    return None
