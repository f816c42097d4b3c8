"""What users give as collections: COLMAP models, `transforms.json`, or folders of plain photos."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ns_ground.reconstruction import photos_in, reconstruct
from ns_splat.errors import InputError
from ns_splat.files.captures import Capture, colmap_models, read_capture
from ns_splat.files.captures.layout import colmap_roots, transforms_file
from ns_splat.vision.features import Dino

logger = logging.getLogger("ns_splat.ground")


@dataclass(frozen=True, eq=False)
class Collection:
    name: str
    """Unique in a run, and usable as a folder's name."""
    capture: Capture
    """It has no shots if its photos could not be reconstructed."""
    given: Path
    """What the user named. For plain photos, or a folder with several models, that is not the capture's path."""
    is_reference: bool = False
    """Whether the reference was trained on it, so that it is in place as it is."""


def read_collections(paths: Sequence[Path], workspace: Path, dino: Dino, seed: int = 0) -> list[Collection]:
    """In the order given. Plain photos are reconstructed under `workspace`, once everything else has been read."""
    paths = [path.expanduser().resolve() for path in paths]
    for path in paths:
        if paths.count(path) > 1:
            raise InputError(f"{path}: it is given as a collection twice")
    read = [_captures(path) for path in paths]
    collections: list[Collection] = []
    for path, captures, name in zip(paths, read, unique([_name(path) for path in paths]), strict=True):
        if not captures:
            models = reconstruct(path, workspace / name, dino, seed)
            captures = [read_capture(model) for model in models] or [Capture(path, (), None)]
        if len(captures) > 1:
            logger.info(f"{path} has {len(captures)} models. Each is a collection.")
        names = [f"{name}-{capture.path.name}" for capture in captures] if len(captures) > 1 else [name]
        collections += [Collection(*pair, path) for pair in zip(names, captures, strict=True)]
    names = unique([collection.name for collection in collections])
    return [Collection(name, each.capture, each.given) for name, each in zip(names, collections, strict=True)]


def _captures(path: Path) -> list[Capture]:
    """None for plain photos."""
    models = colmap_models(path) if path.is_dir() else []
    if len(models) > 1:
        return [read_capture(model) for model in models]
    if models or transforms_file(path) or not path.is_dir():
        return [read_capture(path)]
    photos_in(path)
    return []


def _name(path: Path) -> str:
    """COLMAP's text files end a name at a space."""
    folder = path.parent if path.is_file() else colmap_roots(path)[-1]
    name = folder.name if path.is_file() or folder == path else f"{folder.name}-{path.name}"
    return "_".join(name.replace("\\", " ").split()).lstrip(".") or "collection"


def unique(names: list[str]) -> list[str]:
    """With a number after those that repeat, also on a file system that ignores case."""
    taken: dict[str, str] = {}
    for name in names:
        choices = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        free = next(choice for choice in choices if choice.casefold() not in taken)
        taken[free.casefold()] = free
    return list(taken.values())
