"""The stages of `reorg`, and the choice between its result and its input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from ns_reorg.reorganise import reorganise
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.training import scoring
from ns_splat.training.course import Stage
from ns_splat.training.recipe import CONTINUE, Recipe

FINE_TUNE = Recipe(bands_from=(), densify_from=0.15, shrinks=((0.05, 4.0), (0.4, 2.0)))


def stages(rounds: int, seed: int = 0, rim: bool = True) -> list[Stage]:
    """`rounds` reorganisations, which share the steps that one would take. With none, plain continued training."""
    if rounds == 0:
        return [Stage("continue", CONTINUE)]
    recipe = replace(FINE_TUNE, rim=rim)
    return [
        Stage(f"round {index + 1}", recipe, 1 / rounds, partial(reorganise, seed=seed + index))
        for index in range(rounds)
    ]


def shortfall(before: Gaussians[Tensor], after: Gaussians[Tensor], photos: Sequence[Photo]) -> float:
    """By how many decibels `after` is worse than `before` on the photos. Negative if it is better."""
    return scoring.psnr(before, photos) - scoring.psnr(after, photos)
