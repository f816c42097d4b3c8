"""Placed collections as COLMAP models in the reference's frame, with copies of their photos."""

from __future__ import annotations

import itertools
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ns_ground.collection import Collection, unique
from ns_ground.shared_photos import shared_shots
from ns_ground.tracks import Tracks, read_tracks
from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.captures import Capture, Shot
from ns_splat.files.captures.lens import Lens, parameter_names
from ns_splat.progress import track
from ns_splat.scene.similarity import Similarity

JOINED = "joined"
SEPARATE = "collections"


@dataclass(eq=False)
class _Part:
    collection: Collection
    world_from_source: Similarity
    tracks: Tracks
    names: dict[Shot, str]
    """Each photo's name below the collection's own folder."""
    duplicates: dict[Shot, Shot] = field(default_factory=dict)
    """For a photo that an earlier collection has too, that one's shot."""


def export(run: Path, placed: Sequence[tuple[Collection, Similarity]]) -> None:
    """Writes `joined`, with every photo once, and a model for each under `collections`. Replaces earlier ones."""
    check_outside([run / JOINED, run / SEPARATE], (path for each, _ in placed for path in files_of(each.capture)))
    parts = [_Part(each, at, read_tracks(each.capture), _names(each.capture.shots)) for each, at in placed]
    for earlier, later in itertools.combinations(parts, 2):
        for shot, original in shared_shots(later.collection.capture, earlier.collection.capture):
            later.duplicates.setdefault(shot, earlier.duplicates.get(original, original))
    with replacing(run / JOINED) as joined, replacing(run / SEPARATE) as separate:
        _write_model(joined / "sparse" / "0", parts, together=True)
        for part in parts:
            name = part.collection.name
            _write_model(separate / name / "sparse" / "0", [part], together=False)
            for shot, own in track(part.names.items(), f"Copying the photos of {name}"):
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


def _names(shots: Sequence[Shot]) -> dict[Shot, str]:
    """A model's names may lead out of its folder. The copies must not."""
    inside = ("/".join(part for part in PurePosixPath(shot.name).parts if part.strip("./")) for shot in shots)
    return dict(zip(shots, unique(list(inside)), strict=True))


def _write_model(folder: Path, parts: Sequence[_Part], together: bool) -> None:
    import pycolmap

    model = pycolmap.Reconstruction()
    cameras: dict[Lens, int] = {}
    images: dict[Shot, tuple[int, _Part, list[np.ndarray]]] = {}
    tracks: dict[tuple[_Part, int], list[Any]] = defaultdict(list)
    for part in parts:
        for shot in part.names:
            kept = part.duplicates.get(shot, shot) if together else shot
            number, _, pixels = images.setdefault(kept, (len(images) + 1, part, []))
            for pixel, row in zip(*part.tracks.observations.get(shot.name, ([], [])), strict=True):
                tracks[part, row].append(pycolmap.TrackElement(number, len(pixels)))
                pixels.append(pixel)
    for shot, (number, part, pixels) in images.items():
        if shot.lens not in cameras:
            cameras[shot.lens] = len(cameras) + 1
            model.add_camera_with_trivial_rig(pycolmap.Camera(camera_id=len(cameras), **_camera(shot.lens)))
        name = f"{part.collection.name}/{part.names[shot]}" if together else part.names[shot]
        image = pycolmap.Image(name, np.reshape(pixels, (-1, 2)), cameras[shot.lens], number)
        pose = shot.camera.transformed(part.world_from_source).camera_from_world
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(pose.matrix[:3]))
    for part in parts:
        positions = part.world_from_source.apply(part.tracks.points.positions)
        for row, (position, colour) in enumerate(zip(positions, part.tracks.points.rgb, strict=True)):
            model.add_point3D(position, pycolmap.Track(tracks[part, row]), colour)
    model.update_point_3d_errors()
    folder.mkdir(parents=True)
    model.write(folder)


def _camera(lens: Lens) -> dict[str, Any]:
    """The lens in the plainest of COLMAP's models. A resized photo may need two focal lengths where it had one."""
    model, coefficients = lens.model, lens.coefficients
    widened = model in ("SIMPLE_RADIAL", "RADIAL") and lens.fx != lens.fy
    if not lens.distorts:
        model, coefficients = "PINHOLE", ()
    elif widened or (model == "FULL_OPENCV" and not any(coefficients[4:])):
        model, coefficients = "OPENCV", (*coefficients, 0.0, 0.0, 0.0)[:4]
    focals = [lens.fx, lens.fy] if "fx" in parameter_names(model) else [(lens.fx + lens.fy) / 2]
    parameters = [*focals, lens.cx, lens.cy, *coefficients]
    return {"model": model, "width": lens.width, "height": lens.height, "params": parameters}
