"""A budget in Gaussians or in bytes."""

from __future__ import annotations

import logging
from pathlib import Path

from ns_splat.errors import InputError
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.scene_edits import Scene
from ns_splat.shrinking.allocation import allocate_bytes
from ns_splat.shrinking.file_size import FileSize, Writer
from ns_splat.shrinking.merging import MergeTree, merged
from ns_splat.training.budget import parse_budget, parse_size

logger = logging.getLogger(__name__)


def within_budget(scene: Scene, budget: str, output: Path, write: Writer) -> Scene:
    """The scene merged down to a count, to a share, or to a size of the file that `write` makes of it."""
    given = scene.background
    if scene.templates:
        raise InputError(f"--budget would undo the instances in {output.name}; to have that, convert to .ply first")
    if (limit := parse_size(budget)) is None:
        count = parse_budget(budget, len(given))
        if count < len(given):
            return InstancedScene(merged(given, count))
    elif not (size := FileSize(limit, output, write)).holds(given):
        tree = MergeTree(given)
        size, count = allocate_bytes(size, tree)
        return InstancedScene(size.filled(tree.cut, count, len(given)))
    logger.info(f"Its {len(given):,} Gaussians are within --budget {budget}, so none is merged.")
    return scene
