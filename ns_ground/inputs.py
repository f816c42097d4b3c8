"""What the flags of `ns-train ground` name, read and checked before any slow work."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from ns_ground.collection import Collection, read_collections
from ns_ground.export import JOINED, SEPARATE, check_outside, files_of
from ns_ground.views import rendered_views
from ns_splat.align.given import read_starts, read_transforms
from ns_splat.errors import InputError
from ns_splat.files.captures import Capture, colmap_models, read_capture, write_capture
from ns_splat.files.captures.layout import transforms_file
from ns_splat.files.run_folder import unused_views
from ns_splat.files.runs import load_splat
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity
from ns_splat.vision.features import Dino

if TYPE_CHECKING:
    from ns_ground.config import GroundTrainerConfig

logger = logging.getLogger("ns_splat.ground")

VIEWS, RECONSTRUCTED = "views", "reconstructed"
"""Folders of a run."""


@dataclass(frozen=True, eq=False)
class Inputs:
    source: Path
    """The reference, as it was named."""
    capture: Path
    """Its photos, or the renders that stand in for them."""
    rendered: bool
    collections: list[Collection]
    starts: list[Similarity | None]

    def stored(self) -> dict[str, Any]:
        collections = [
            [each.name, str(each.capture.path), bool(each.capture.shots), str(each.given), each.is_reference]
            for each in self.collections
        ]
        starts = [start and start.matrix.tolist() for start in self.starts]
        reference = [str(self.source), str(self.capture), self.rendered]
        return {"reference": reference, "collections": collections, "starts": starts}

    @staticmethod
    def restored(stored: dict[str, Any]) -> Inputs:
        source, capture, rendered = stored["reference"]
        collections = [
            Collection(name, read_capture(Path(path)) if posed else Capture(Path(path), (), None), Path(given), own)
            for name, path, posed, given, own in stored["collections"]
        ]
        starts = [start and Similarity.from_matrix(start) for start in stored["starts"]]
        return Inputs(Path(source), Path(capture), rendered, collections, starts)


def read_inputs(config: GroundTrainerConfig, dino: Dino) -> tuple[Inputs, Gaussians[Tensor] | None]:
    """Also the reference's Gaussians, unless they have to be trained."""
    _check(config)
    run, source, gaussians, capture = config.get_base_dir(), config.reference or config.data, None, None
    if source is not None and (config.data or _is_capture(source)):
        capture = read_capture(source)
    elif source is not None:
        splat = load_splat(source)
        gaussians, capture = splat.gaussians.to(dino.device), read_capture(splat.capture) if splat.capture else None
        if config.budget:
            raise InputError(f"--budget is for a reference that is trained here, and {source} is a splat already")
    if config.start is not None:
        read_transforms(config.start)

    collections = read_collections(config.collections, unused_views(run, RECONSTRUCTED), dino, config.machine.seed)
    for read in filter(None, [capture, *(each.capture for each in collections)]):
        check_outside([run / JOINED, run / SEPARATE], files_of(read))
        config.check_writes([read.points_file])
    if source is None:
        capture = max((each.capture for each in collections), key=lambda each: len(each.shots))
        source = capture.path
        if len(capture.shots) < 2:
            raise InputError(f"{source}: no collection has two photos with cameras, so none can be the reference")
        logger.info(f"The largest collection, {source}, is trained as the reference.")
    collections = [replace(each, is_reference=_same(each.capture, capture)) for each in collections]
    aliases = [[each.capture.path, each.given, Path(each.name)] for each in collections]
    starts = [None] * len(collections) if config.start is None else read_starts(config.start, aliases)
    shown = capture.path if capture else unused_views(run)
    if capture is None and gaussians is not None:
        if not (views := rendered_views(gaussians)):
            raise InputError(f"{source}: no view shows anything of it, so it cannot be a reference")
        write_capture(shown, views)
    return Inputs(source, shown, capture is None, collections, list(starts)), gaussians


def _check(config: GroundTrainerConfig) -> None:
    if not config.collections:
        raise InputError("no collection was given; name their folders with --collections")
    if config.reference and config.data:
        raise InputError("--data and --reference both name the reference; give one of them")
    if config.search == "none" and config.start is None:
        raise InputError("--search none leaves nothing to start from; give --start")
    replaced = [config.get_base_dir() / name for name in (JOINED, SEPARATE, VIEWS, RECONSTRUCTED)]
    check_outside(replaced, [config.reference, config.data, *config.collections])


def _is_capture(path: Path) -> bool:
    if any((path / name).exists() for name in ("report.json", "config.yml")) or path.name == "meta.json":
        return False
    return bool(transforms_file(path) or (path.is_dir() and colmap_models(path)))


def _same(first: Capture, second: Capture | None) -> bool:
    if second is None or [shot.path for shot in first.shots] != [shot.path for shot in second.shots]:
        return False
    ours, theirs = ([shot.camera.camera_from_world.matrix for shot in each.shots] for each in (first, second))
    return np.array_equal(ours, theirs)
