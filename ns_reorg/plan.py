"""The stages of `reorg` with photos."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ns_reorg.rebuilding import REBUILD, RebuildingFit, thinned
from ns_reorg.reorganise import reorganise
from ns_reorg.shrinking import merged_down
from ns_reorg.standard import STANDARD, StandardFit
from ns_splat.scene.photo import Photo
from ns_splat.shrinking import FileSize
from ns_splat.training.course import Stage
from ns_splat.training.recipe import CONTINUE

_ROOM = 0.99  # of a file's size. The last steps change the values, and so how well they compress.


def stages(
    rounds: int = 1, seed: int = 0, rim: bool = False, paper: bool = False, photos: Sequence[Photo] = ()
) -> list[Stage]:
    """`rounds` reorganisations, which share the steps that one would take. With none, plain continued training.

    Ours start by merging, which spares what the `photos` show most.
    """
    if rounds == 0:
        return [Stage("continue", CONTINUE)]
    names = [f"round {index + 1}" for index in range(rounds)]
    if paper:
        return [
            Stage(name, STANDARD, 1 / rounds, partial(reorganise, seed=seed + index), fit=StandardFit)
            for index, name in enumerate(names)
        ]
    recipe = replace(REBUILD, rim=rim)
    return [Stage(name, recipe, 1 / rounds, partial(thinned, photos=photos), fit=RebuildingFit) for name in names]


def fitting(size: FileSize, photos: Sequence[Photo]) -> Stage:
    """A last, short stage, which merges the Gaussians that the file turns out to have no room for."""
    count = replace(size, limit=int(_ROOM * size.limit)).count
    keep = partial(merged_down, photos=photos)
    return Stage("fit the size", CONTINUE, 0.1, keep, lambda gaussians: min(len(gaussians), count(gaussians)))
