"""COLMAP models, whichever way they are stored.

pycolmap's own reader cuts names in text models at the first space, and trusts the counts in a damaged binary file.
Only cameras, poses and points are needed here, so observations and tracks are skipped, and so are rigs and frames:
COLMAP writes each image's full pose into `images` either way.
"""

from __future__ import annotations

from itertools import islice
from pathlib import Path
from types import ModuleType

import numpy as np

from ns_splat.files.captures import colmap_binary, colmap_text
from ns_splat.files.captures.lens import Lens
from ns_splat.files.captures.listing import MAX_PHOTOS, Entry, check_count
from ns_splat.files.captures.seeds import finite_points, read_ply_points
from ns_splat.files.refusal import blaming
from ns_splat.scene.photo import Points
from ns_splat.scene.similarity import Similarity


def read_entries(model: Path) -> list[Entry]:
    suffix, parser = _storage(model)
    cameras, images = model / f"cameras{suffix}", model / f"images{suffix}"
    with blaming(cameras):
        lenses = dict(parser.cameras(cameras))
    with blaming(images):
        listed = islice(parser.images(images), MAX_PHOTOS + 1)
        entries = [_entry(name, pose, lenses.get(camera)) for name, pose, camera in listed]
        check_count(len(entries), MAX_PHOTOS, "images")
    return entries


def read_points(model: Path) -> Points | None:
    suffix, parser = _storage(model)
    path = model / f"points3D{suffix}"
    if path.exists():
        with blaming(path):
            if points := finite_points(*parser.points(path)):
                return points
    cloud = path.with_suffix(".ply")
    return read_ply_points(cloud) if cloud.exists() else None


def _storage(model: Path) -> tuple[str, ModuleType]:
    return (".bin", colmap_binary) if (model / "cameras.bin").exists() else (".txt", colmap_text)


def _entry(name: str, pose: list[float], lens: Lens | None) -> Entry:
    from scipy.spatial.transform import Rotation

    if lens is None:
        raise ValueError(f"{name} was taken by a camera that the model does not list")
    w, x, y, z, *translation = pose
    if not np.isfinite(pose).all() or not 0.5 < np.hypot.reduce([w, x, y, z]) < 2:
        raise ValueError(f"the pose of {name} is not a unit quaternion and a finite translation")
    camera_from_world = Similarity(Rotation.from_quat([x, y, z, w]).as_matrix(), np.array(translation))
    return Entry(name, camera_from_world, lambda _width, _height: lens)
