"""Transforms that users give in a JSON file, for `--start` and `--truth`."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ns_splat.align.closed_form import fit_similarity
from ns_splat.errors import InputError
from ns_splat.files.captures.transforms import read_json
from ns_splat.files.refusal import blaming
from ns_splat.scene.similarity import Similarity

Aliases = Sequence[Path | None]
"""The paths that one input is known by: its own, and for a run that of its capture."""

_KINDS = ("world_from_source", "point_pairs")


def read_transforms(path: Path) -> dict[str, Similarity]:
    """`world_from_source` by name, from 4x4 matrices or from `point_pairs`, each with `source` and `world` points."""
    content = read_json(path)
    found = {}
    matrices, pairs = (content.get(kind, {}) for kind in _KINDS)
    if not (isinstance(matrices, dict) and isinstance(pairs, dict) and (matrices or pairs)):
        raise InputError(f"{path}: expected an object '{_KINDS[0]}' or '{_KINDS[1]}', with an entry per input's name")
    for name, matrix in matrices.items():
        with blaming(f"{path}: {name}"):
            found[name] = Similarity.from_matrix(matrix)
    for name, points in pairs.items():
        with blaming(f"{path}: {name}"):
            if name in found:
                raise ValueError("it has both a transform and point pairs")
            found[name] = _from_pairs(points)
    return found


def _from_pairs(points: Any) -> Similarity:
    source, world = (np.array(points[side], dtype=np.float64) for side in ("source", "world"))
    if source.shape != world.shape or source.shape[1:] != (3,) or not np.isfinite([source, world]).all():
        raise ValueError("'source' and 'world' must list equally many points of three numbers")
    return fit_similarity(source, world)


def read_starts(path: Path, inputs: Sequence[Aliases]) -> list[Similarity | None]:
    """A start for each input that the file names. A name that fits no input is refused."""
    given = read_transforms(path)
    names = names_of(inputs, given, path)
    if unused := [name for name in given if name not in names]:
        raise InputError(f"{path}: {unused[0]!r} is no input's file name, folder name or position (from 1)")
    return [None if name is None else given[name] for name in names]


def names_of(inputs: Sequence[Aliases], names: Iterable[str], file: Path) -> list[str | None]:
    """Which name means each input: its position from 1, or else the one that is nearest to the end of its path."""
    names = list(names)
    found = []
    for position, aliases in enumerate(inputs, 1):
        fits = [(depth, name) for name in names for depth in _depths(name, aliases)]
        found.append(str(position) if str(position) in names else min(fits)[1] if fits else None)
    for name in filter(None, found):
        if found.count(name) > 1:
            raise InputError(f"{file}: {name!r} fits several inputs; give more of the path, or the position (from 1)")
    return found


def _depths(name: str, aliases: Aliases) -> Iterable[tuple[int, int, int]]:
    wanted = _parts(name)
    if name.isdecimal() or not wanted:  # A position, which must not be taken for the 1 of sparse/1.
        return
    for rank, path in enumerate(filter(None, aliases)):
        for parts in (_parts(path), _parts(path.parent / path.name.partition(".")[0])):
            for end in range(len(parts), len(wanted) - 1, -1):
                if parts[end - len(wanted) : end] == wanted:
                    yield rank, len(parts) - end, -len(wanted)


def _parts(path: Path | str) -> tuple[str, ...]:
    parts = PurePosixPath(unicodedata.normalize("NFC", str(path)).replace("\\", "/")).parts
    return tuple(part for part in parts if part != "..")
