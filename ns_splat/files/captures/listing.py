"""What a capture's files say, before it is checked against the photos."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ns_splat.errors import InputError
from ns_splat.files.captures.lens import Lens
from ns_splat.scene.similarity import Similarity

MAX_PHOTOS = 1_000_000
MAX_POINTS = 200_000_000

CameraRecord = tuple[str, int, int, Sequence[float]]
"""A COLMAP camera as it is stored: its model, width, height and parameters."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One listed photo."""

    name: str
    """As the file spells it."""
    camera_from_world: Similarity
    lens: Callable[[int, int], Lens]
    """Given the stored photo's width and height, which serve where the file states no size."""
    mask: str | None = None
    held_out: bool | None = None
    unused: bool = False

    @staticmethod
    def faulty(name: str, fault: InputError) -> Entry:
        """The entry of a photo whose camera cannot be used. Asking for its lens raises the fault."""

        def lens(_width: int, _height: int) -> Lens:
            raise fault

        return Entry(name, Similarity(), lens)


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"it lists more {what} than the limit of {limit:,}")


def check_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise ValueError(f"it is larger than the limit of {limit >> 20:,} MiB")
