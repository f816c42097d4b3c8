"""The choices that a file's suffix leaves open."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class SpzOptions:
    """How SPZ files are read and written."""

    axes: Literal["ply", "rub"] = "ply"
    """The axes to write, and to assume for a file that declares none. ply: the PLY's, like PlayCanvas. rub:
    right-up-back, like Scaniverse."""
    version: Literal[2, 3, 4] = 3
    """The version to write. Older viewers do not open 4, and 2 has coarser rotations."""


DEFAULT_SPZ = SpzOptions()
