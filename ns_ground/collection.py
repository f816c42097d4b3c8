"""What users give as collections: COLMAP models, `transforms.json`, plain photos, a single photo or a video."""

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
from ns_ground.single_photos import is_guess, is_photo, write_single_photos
from ns_ground.tracks import read_tracks
from ns_splat import sfm
from ns_splat.errors import InputError
from ns_splat.files.captures import Capture, Shot, colmap_models, load_photos, read_capture
from ns_splat.files.captures.layout import colmap_roots
from ns_splat.files.captures.tracks import Tracks
from ns_splat.files.captures.transforms import read_json
from ns_splat.job.base import name_of
from ns_splat.scene.photo import Photo
from ns_splat.scene.viewing import evenly_spaced, viewing_distance
from ns_splat.sfm.summary import SUMMARY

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
    left_out: bool = False
    """Whether it is a photo that posing left out of its folder's models. Its refusal does not fail the run."""
    adjusted_tracks: Tracks | None = None
    """Its tracks after bundle adjustment, which has then changed the shots of `capture` too."""

    zoom: float = 1.0
    """The factor by which the search has changed a single photo's focal length."""

    @property
    def knows_lens(self) -> bool:
        """Whether it is a single photo whose focal length came with it, and was not contradicted."""
        shots = self.capture.shots
        return len(shots) == 1 and self.zoom == 1 and not is_guess(shots[0].lens)

    @cached_property
    def tracks(self) -> Tracks:
        return read_tracks(self.capture) if self.adjusted_tracks is None else self.adjusted_tracks

    @cached_property
    def is_rough(self) -> bool:
        """Whether its cameras are always worth adjusting: it is a single photo, or was posed from plain photos."""
        return len(self.capture.shots) == 1 or (colmap_roots(self.capture.path)[-1] / SUMMARY).is_file()

    @cached_property
    def distance(self) -> float:
        """How far its cameras look, in its own units."""
        points = np.empty((0, 3)) if self.capture.points is None else self.capture.points.positions
        return viewing_distance(points, [shot.camera for shot in self.capture.shots])

    def zoomed(self, factor: float) -> Collection:
        """The collection with its focal lengths multiplied by `factor`."""
        shots = []
        for shot in self.capture.shots:
            lens = replace(shot.lens, fx=factor * shot.lens.fx, fy=factor * shot.lens.fy)
            shots.append(replace(shot, lens=lens, camera=lens.pinhole(shot.camera.camera_from_world)))
        return replace(self, capture=replace(self.capture, shots=tuple(shots)), zoom=factor)

    def shots_of(self, photos: Sequence[Photo]) -> list[Shot]:
        by_name = {shot.name: shot for shot in self.capture.shots}
        return [by_name[photo.name] for photo in photos]

    def compared_photos(self, options: FeatureOptions, device: torch.device) -> list[Photo]:
        """The photos that are compared with the reference."""
        shots = evenly_spaced(self.capture.shots, options.photos[device.type != "cpu"])
        return [photo for photo in load_photos(shots, options.max_pixels) if not photo.wholly_masked]


def read_collections(paths: Sequence[Path], workspace: Path, dino: object = None, seed: int = 0) -> list[Collection]:
    """One for each model, in the order given, and then one for each photo that posing left out.

    Photos and videos are posed under `workspace`. Of a folder that cannot be posed, each photo is a collection.
    `dino` is ignored. It stays for callers that follow the manual of 0.4.0.
    """
    paths = [path.expanduser().resolve() for path in paths]
    for path in paths:
        if paths.count(path) > 1:
            raise InputError(f"{path}: it is given as a collection twice")
    # The captures are read first, so that a fault in one shows before any slow work.
    read = [None if is_photo(path) or sfm.is_unposed(path) else _captures(path) for path in paths]
    collections: list[Collection] = []
    for path, captures, name in zip(paths, read, unique([_name(path) for path in paths]), strict=True):
        collections += _of_models(name, path, captures) if captures else _posed(name, path, workspace, seed)
    collections.sort(key=lambda collection: collection.left_out)
    names = unique([collection.name for collection in collections])
    return [replace(each, name=name) for name, each in zip(names, collections, strict=True)]


def _of_models(name: str, path: Path, captures: Sequence[Capture]) -> list[Collection]:
    if len(captures) == 1:
        return [Collection(name, captures[0], path)]
    logger.info(f"{path} has {len(captures)} models. Each is a collection.")
    return [Collection(f"{name}-{capture.path.name}", capture, path) for capture in captures]


def _posed(name: str, path: Path, workspace: Path, seed: int) -> list[Collection]:
    """The collections of a photo, a folder of plain photos or a video."""
    single = workspace / f"{name} singly"  # No name has a space.
    if is_photo(path):
        return _of_single_photos(name, path, single)
    try:
        models = sfm.pose(path, workspace / name, seed)
    except sfm.NotPosed as refusal:
        if path.is_dir():
            return _of_single_photos(name, path, single)
        return [Collection(name, Capture(path, (), None), path, fault=refusal.reason)]
    collections = _of_models(name, path, [read_capture(model) for model in models])
    if path.is_dir() and (left_out := read_json(workspace / name / SUMMARY)["left_out"]):
        collections += [replace(each, left_out=True) for each in _of_single_photos(name, path, single, left_out)]
    return collections


def _of_single_photos(name: str, path: Path, folder: Path, names: Sequence[str] | None = None) -> list[Collection]:
    captures = [read_capture(model) for model in write_single_photos(path, folder, names)]
    if len(captures) == 1 and names is None:
        return [Collection(name, captures[0], path)]
    logger.info(f"{path}: each photo that is in no model is looked for alone.")
    photos = [path / capture.shots[0].name for capture in captures]
    return [Collection(f"{name}-{_name(photo)}", each, photo) for each, photo in zip(captures, photos, strict=True)]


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
