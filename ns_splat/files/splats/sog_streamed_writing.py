"""Writes a streamed SOG: `lod-meta.json`, and a folder with an ordinary SOG for each part of each level of detail.

A viewer draws each leaf of the tree at a level of its own. No merge crosses a leaf's border, so any such mixture of
levels shows every surface exactly once.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.files.splats import precision, sog_writing
from ns_splat.files.splats.packing import gather, spatial_order
from ns_splat.files.splats.sog_grid import Grid
from ns_splat.progress import track
from ns_splat.scene import extent
from ns_splat.scene.blocks import joined
from ns_splat.scene.gaussians import Gaussians
from ns_splat.shrinking.merging import MergeTree
from ns_splat.shrinking.pieces import Indices, pieces_of

_LEAVES_IN_A_FILE = 8  # At the finest level, which makes up to 524,288 Gaussians. Each further level has twice as many.
_COARSEST = 131_072  # Gaussians. A viewer fetches so many, about 2 MB, for its first picture.
_FEWEST_LEVELS = 3

Splat = Gaussians[np.ndarray]
Node = dict[str, Any]


def write_folder(gaussians: Splat, folder: Path) -> None:
    """Each level has half the Gaussians of the one before. A sky is the environment, which is always drawn whole."""
    sky = extent.is_sky(gaussians)
    scene = np.flatnonzero(~sky)
    leaves = [scene[rows] for rows in pieces_of(gaussians.means[scene])]
    gaussians = precision.fitted(gaussians, partial(_position_errors, leaves, sky), "SOG", may_recentre=True)
    counts = _level_counts(len(scene))
    folder.mkdir()

    names: list[str] = []
    nodes: list[Node] = []
    waiting: list[list[tuple[Node, Splat]]] = [[] for _ in counts]
    for parts in track(_levels_by_leaf(gaussians, leaves, counts), "Writing the levels of detail", len(leaves)):
        nodes.append({"bound": _bound(parts), "lods": {}})
        for level, part in enumerate(parts):
            if len(part):
                waiting[level].append((nodes[-1], part))
            number, place = divmod(len(nodes) - 1, _LEAVES_IN_A_FILE << level)
            if waiting[level] and (place + 1 == _LEAVES_IN_A_FILE << level or len(nodes) == len(leaves)):
                names.append(_write_part(joined([part for _, part in waiting[level]]), folder, f"{level}_{number}"))
                _refer(waiting[level], level, len(names) - 1)
                waiting[level] = []

    meta = {"version": 1, "asset": {"generator": "ns-splat"}, "count": sum(counts), "counts": counts}
    meta |= {"lodLevels": len(counts), "filenames": names, "tree": _tree(nodes)}
    if sky.any():
        meta["environment"] = _write_part(gaussians[sky][spatial_order(gaussians.means[sky])], folder, "env")
    if gaussians.antialiased:
        meta["model"] = "antialiased"
    (folder / "lod-meta.json").write_text(json.dumps(meta))


def _level_counts(finest: int) -> list[int]:
    counts = [finest]
    while counts[-1] > _COARSEST or (len(counts) < _FEWEST_LEVELS and counts[-1] > 1):
        counts.append(counts[-1] // 2)
    return counts


def _levels_by_leaf(gaussians: Splat, leaves: list[Indices], counts: list[int]) -> Iterator[list[Splat]]:
    coarser = MergeTree(gaussians, pieces=leaves).levels(counts[1:])
    return ([gather(gaussians, rows), *parts] for rows, parts in zip(leaves, coarser, strict=True))


def _write_part(gaussians: Splat, folder: Path, name: str) -> str:
    """Writes the rows in their order, and returns the file's name for the index."""
    sog_writing.fill_folder(folder / name, sog_writing.encode_rows(gaussians, np.arange(len(gaussians))))
    return f"{name}/meta.json"


def _refer(parts: list[tuple[Node, Splat]], level: int, file: int) -> None:
    """Tells each leaf where its part lies in the file."""
    offset = 0
    for node, part in parts:
        node["lods"][str(level)] = {"file": file, "offset": offset, "count": len(part)}
        offset += len(part)


def _bound(parts: list[Splat]) -> dict[str, list[float]]:
    """A box that holds every Gaussian up to its largest standard deviation."""
    means = np.concatenate([part.means for part in parts])
    radii = np.exp(np.concatenate([part.log_scales for part in parts]).max(axis=1, keepdims=True))
    return {"min": (means - radii).min(axis=0).tolist(), "max": (means + radii).max(axis=0).tolist()}


def _tree(leaves: list[Node]) -> Node:
    if len(leaves) == 1:
        return leaves[0]
    children = [_tree(leaves[: len(leaves) // 2]), _tree(leaves[len(leaves) // 2 :])]
    first, second = (child["bound"] for child in children)
    bound = {"min": [*map(min, first["min"], second["min"])], "max": [*map(max, first["max"], second["max"])]}
    return {"bound": bound, "children": children}


def _position_errors(leaves: list[Indices], sky: np.ndarray, gaussians: Splat, some: Splat) -> np.ndarray:
    """Each file has a grid of its own. A coarser level's is wider, but so are its Gaussians."""
    starts = range(0, len(leaves), _LEAVES_IN_A_FILE)
    files = [np.concatenate(leaves[start : start + _LEAVES_IN_A_FILE]) for start in starts]
    sampled = extent.sample(np.arange(len(gaussians)))
    errors = np.zeros(len(some))
    for rows in filter(len, [*files, np.flatnonzero(sky)]):
        own = np.isin(sampled, rows)
        errors[own] = Grid(gaussians.means[rows]).errors(some.means[own])
    return errors
