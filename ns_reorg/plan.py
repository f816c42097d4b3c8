"""The stages of `reorg`, and the choice between its result and its input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from ns_reorg.reorganise import redraw, reorganise
from ns_reorg.shrinking import merged_down
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.shrinking import FileSize
from ns_splat.training import scoring
from ns_splat.training.course import Stage
from ns_splat.training.recipe import CONTINUE, Recipe

FINE_TUNE = Recipe(
    scale_rate=0.03,
    opacity_rate=0.15,
    harmonics_prior=12.0,
    masked_weight=0.0,
    shrinks=((0.2, 2.0),),
    bands_from=(),
    densify_from=0.15,
    faint=0.7,
    overdraw_weight=3e-4,
    ssim_weight=0.3,
    squared_weight=15.0,
)
PAPER = replace(
    CONTINUE, position_rate=1.6e-4, position_decay=0.01, opacity_rate=0.05, settle_decay=1.0, virtual_views=False
)
"""The rates of standard 3DGS, with no densification."""

_ROOM = 0.99  # of a file's size. The last steps change the values, and so how well they compress.


def stages(
    rounds: int = 1, seed: int = 0, rim: bool = False, paper: bool = False, photos: Sequence[Photo] = ()
) -> list[Stage]:
    """`rounds` reorganisations, which share the steps that one would take. With none, plain continued training.

    A smaller budget is met by merging, which spares what the `photos` show most.
    """
    if rounds == 0:
        return [Stage("continue", CONTINUE)]
    recipe = PAPER if paper else replace(FINE_TUNE, rim=rim)
    prepare = reorganise if paper else partial(_merged_or_redrawn, photos=photos)
    return [
        Stage(f"round {index + 1}", recipe, 1 / rounds, partial(prepare, seed=seed + index)) for index in range(rounds)
    ]


def _merged_or_redrawn(
    gaussians: Gaussians[Tensor], count: int, seed: int, photos: Sequence[Photo]
) -> Gaussians[Tensor]:
    return merged_down(gaussians, count, photos) if count < len(gaussians) else redraw(gaussians, count, seed)


def fitting(size: FileSize, photos: Sequence[Photo]) -> Stage:
    """A last, short stage, which merges the Gaussians that the file turns out to have no room for."""
    count = replace(size, limit=int(_ROOM * size.limit)).count
    keep = partial(merged_down, photos=photos)
    return Stage("fit the size", CONTINUE, 0.1, keep, lambda gaussians: min(len(gaussians), count(gaussians)))


def shortfall(before: Gaussians[Tensor], after: Gaussians[Tensor], photos: Sequence[Photo]) -> float:
    """By how many decibels `after` is worse than `before` on the photos. Negative if it is better."""
    return scoring.psnr(before, photos) - scoring.psnr(after, photos)
