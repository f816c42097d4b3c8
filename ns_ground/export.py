"""Placed collections as COLMAP models in the reference's frame, with copies of their photos."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from ns_ground.collection import Collection
from ns_ground.shots import joined_names, joined_shots, moved, own_names
from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.captures import Capture
from ns_splat.files.captures.response import write_responses
from ns_splat.files.captures.tracks import Tracks
from ns_splat.progress import track
from ns_splat.scene.similarity import Similarity
from ns_splat.sfm.models import model_of

JOINED = "joined"
SEPARATE = "collections"

Placed = Sequence[tuple[Collection, Similarity]]
"""Collections, each with its `world_from_source`."""


def export(run: Path, placed: Placed) -> None:
    """Writes `joined`, with every photo once, and a model for each under `collections`. Replaces earlier ones."""
    check_outside([run / JOINED, run / SEPARATE], (path for each, _ in placed for path in files_of(each.capture)))
    with replacing(run / JOINED) as joined, replacing(run / SEPARATE) as separate:
        _write_model(joined / "sparse" / "0", placed, joined_names([collection for collection, _ in placed]))
        for collection, world_from_source in placed:
            name = collection.name
            names = own_names(collection)
            _write_model(separate / name / "sparse" / "0", [(collection, world_from_source)], [names])
            for shot in track(collection.capture.shots, f"Copying the photos of {name}"):
                own = names[shot.name]
                for source, target in ((shot.path, f"images/{name}/{own}"), (shot.mask, f"masks/{name}/{own}.png")):
                    if source is not None:
                        (joined / target).parent.mkdir(parents=True, exist_ok=True)
                        shutil.copyfile(source, joined / target)
            for kind in ("images", "masks"):
                if (root := joined / kind / name).exists():
                    try:
                        (separate / name / kind).symlink_to(Path("..", "..", JOINED, kind, name))
                    except OSError:  # Memory cards, FAT drives and many network shares have no symbolic links.
                        shutil.copytree(root, separate / name / kind)
        for earlier_result in (run / JOINED, run / SEPARATE):
            shutil.rmtree(earlier_result, ignore_errors=True)


def check_outside(replaced: Sequence[Path], inputs: Iterable[Path | None]) -> None:
    """Refuses an input that lies in one of the folders, or that links into one."""
    folders = [folder.resolve() for folder in replaced if folder.exists()]
    for path in filter(None, inputs if folders else ()):
        for folder in folders:
            if path.is_relative_to(folder) or path.resolve().is_relative_to(folder):
                raise InputError(f"{path}: this run would replace {folder}, and inputs are never written to")


def files_of(capture: Capture) -> list[Path | None]:
    return [capture.path, capture.points_file, *(path for shot in capture.shots for path in (shot.path, shot.mask))]


def _write_model(folder: Path, placed: Placed, names: Sequence[dict[str, str]]) -> None:
    parts = [each.tracks.transformed(at).renamed(own) for (each, at), own in zip(placed, names, strict=True)]
    shots = joined_shots([moved(each.capture.shots, at) for each, at in placed], names)
    model = model_of(shots, Tracks.joined(parts))
    model.update_point_3d_errors()
    folder.mkdir(parents=True)
    model.write(folder)
    write_responses(folder, [shot.name for shot in shots], [shot.response for shot in shots])
