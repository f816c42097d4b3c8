"""What users give as collections: COLMAP models, `transforms.json`, plain photos or a video."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from ns_ground.options import FeatureOptions
from ns_splat import sfm
from ns_splat.errors import InputError
from ns_splat.files.captures import Capture, colmap_models, load_photos, read_capture
from ns_splat.files.captures.layout import colmap_roots
from ns_splat.job.base import name_of
from ns_splat.scene.photo import Photo
from ns_splat.scene.viewing import evenly_spaced, viewing_distance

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
    fault: str | None = None
    """Why its photos could not be posed."""

    @cached_property
    def distance(self) -> float:
        """How far its cameras look, in its own units."""
        points = np.empty((0, 3)) if self.capture.points is None else self.capture.points.positions
        return viewing_distance(points, [shot.camera for shot in self.capture.shots])

    def compared_photos(self, options: FeatureOptions, device: torch.device) -> list[Photo]:
        """The photos that are compared with the reference."""
        shots = evenly_spaced(self.capture.shots, options.photos[device.type != "cpu"])
        return [photo for photo in load_photos(shots, options.max_pixels) if not photo.wholly_masked]


def read_collections(paths: Sequence[Path], workspace: Path, dino: object = None, seed: int = 0) -> list[Collection]:
    """One for each model, in the order given. Photos and videos are posed under `workspace`. `dino` is not used."""
    paths = [path.expanduser().resolve() for path in paths]
    for path in paths:
        if paths.count(path) > 1:
            raise InputError(f"{path}: it is given as a collection twice")
    read = [None if sfm.is_unposed(path) else _captures(path) for path in paths]  # Before any slow work.
    collections: list[Collection] = []
    for path, captures, name in zip(paths, read, unique([_name(path) for path in paths]), strict=True):
        try:
            captures = captures or [read_capture(model) for model in sfm.pose(path, workspace / name, seed)]
        except sfm.NotPosed as refusal:
            collections.append(Collection(name, Capture(path, (), None), path, fault=refusal.reason))
            continue
        if len(captures) > 1:
            logger.info(f"{path} has {len(captures)} models. Each is a collection.")
        names = [f"{name}-{capture.path.name}" for capture in captures] if len(captures) > 1 else [name]
        collections += [Collection(*pair, path) for pair in zip(names, captures, strict=True)]
    names = unique([collection.name for collection in collections])
    return [replace(each, name=name) for name, each in zip(names, collections, strict=True)]


def _captures(path: Path) -> list[Capture]:
    models = colmap_models(path) if path.is_dir() else []
    return [read_capture(each) for each in (models if len(models) > 1 else [path])]


def _name(path: Path) -> str:
    """A name without spaces, at which COLMAP's text files would end it."""
    root = colmap_roots(path)[-1]
    name = name_of(path) if path.is_file() else path.name if root == path else f"{root.name}-{path.name}"
    return "_".join(name.replace("\\", " ").split()).lstrip(".") or "collection"


def unique(names: list[str]) -> list[str]:
    """The names, with a number after those that repeat, also on a file system that ignores case."""
    taken: dict[str, str] = {}
    for name in names:
        choices = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        free = next(choice for choice in choices if choice.casefold() not in taken)
        taken[free.casefold()] = free
    return list(taken.values())
