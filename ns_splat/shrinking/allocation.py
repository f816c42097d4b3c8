"""What a file's bytes are best spent on: more Gaussians, higher SH bands, or finer rounding."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from ns_splat.progress import working
from ns_splat.scene.camera import Camera
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.shrinking.file_size import Detail, FileSize
from ns_splat.shrinking.merging import MergeTree

logger = logging.getLogger(__name__)

_VIEWS = 16
_COARSENESS = (0, 1, 2, 4, 8)
_SHARING = (2, 4, 16, 64)
_USUAL_SOG = Detail(sh_degree=0, coarseness=2, sharing=16)
_RECOVERED = 0.6  # The share of the squared error of merging that tuning removes, which is 4 dB.
_ROUGH = 0.15  # A count that is extrapolated by this share is close enough to compare the choices.
_FIRST_GUESS = 10  # bytes a Gaussian


@working("Choosing what the file keeps")
def allocate_bytes(
    size: FileSize, tree: MergeTree, cameras: Sequence[Camera] = (), device: Any = "cpu", tuned: bool = False
) -> tuple[FileSize, int]:
    """The size with the detail that shows the tree's splat best, and about how many Gaussians fit then.

    Each choice is merged to the count that it leaves room for, and rendered from the `cameras`, or else at random.
    If the result will be `tuned`, the error of merging counts for less, as tuning removes much of it.
    """
    given = tree.gaussians
    guess = size.limit // _FIRST_GUESS
    highest = 0 if size.output.suffix.lower() == ".splat" else given.sh_degree

    @cache
    def room(detail: Detail) -> int:
        nonlocal guess
        guess = replace(size, detail=detail).room(tree.cut, guess, len(given), _ROUGH)
        return guess

    best = _USUAL_SOG if size.is_sog else Detail(sh_degree=0)
    if not room(best):
        raise size.impossible()
    if not (highest or size.is_sog):
        return replace(size, detail=best), room(best)

    from ns_splat.shrinking.views import RandomViews, Reference  # Only now is torch worth its import.

    reference = Reference(given.to(device), evenly_spaced(cameras, _VIEWS) or RandomViews(given).cameras(_VIEWS))

    @cache
    def error(detail: Detail) -> float:
        if not room(detail):
            return math.inf
        cut = tree.cut(room(detail))
        recovered = _RECOVERED * reference.error(cut.to(device)) if tuned else 0.0
        return reference.error(replace(size, detail=detail).rounded(cut).to(device)) - recovered

    best = min((best._replace(sh_degree=degree) for degree in range(highest + 1)), key=error)
    if size.is_sog:
        best = _descend(best, [best._replace(coarseness=value) for value in _COARSENESS], error)
    if size.is_sog and best.sh_degree:
        best = _descend(best, [best._replace(sharing=value) for value in _SHARING], error)
    rounding = " and coarser rounding than usual" if best.coarseness else ""
    logger.info(f"The best picture in {size.limit:,} bytes has SH degree {best.sh_degree}{rounding}.")
    return replace(size, detail=best), room(best)


def _descend(start: Detail, row: list[Detail], error: Callable[[Detail], float]) -> Detail:
    """Goes from `start` along the `row` that holds it, for as long as the error falls."""
    place = row.index(start)
    for way in (1, -1):
        while 0 <= place + way < len(row) and error(row[place + way]) < error(row[place]):
            place += way
    return row[place]
