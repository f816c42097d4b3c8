"""COLMAP models, whichever way they are stored.

pycolmap's own reader cuts names in text models at the first space, and trusts the counts in a damaged binary file.
Only cameras, poses and points are needed here, so observations and tracks are skipped, and so are rigs and frames:
COLMAP writes each image's full pose into `images` either way.
"""

from __future__ import annotations

from functools import partial
from itertools import islice
from pathlib import Path
from types import ModuleType

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.captures import colmap_binary, colmap_text
from ns_splat.files.captures.lens import Lens
from ns_splat.files.captures.listing import MAX_PHOTOS, CameraRecord, Entry, check_count
from ns_splat.files.captures.seeds import finite_points, read_ply_points
from ns_splat.files.captures.splits import with_split
from ns_splat.files.refusal import blaming
from ns_splat.scene.photo import Points
from ns_splat.scene.similarity import Similarity


def read_entries(model: Path) -> list[Entry]:
    """The model's images. A `test.txt` beside them names those that are held out, as in the original 3DGS."""
    suffix, parser = _storage(model)
    cameras = model / f"cameras{suffix}"
    images = model / f"images{suffix}"
    with blaming(cameras):
        records = dict(parser.cameras(cameras))
    with blaming(images):
        listed = list(islice(parser.images(images), MAX_PHOTOS + 1))
        check_count(len(listed), MAX_PHOTOS, "images")
    entries = []
    for name, pose, camera in listed:
        try:
            with blaming(images):
                camera_from_world = _pose(name, pose)
                if camera not in records:
                    raise ValueError(f"{name} was taken by a camera that the model does not list")
            entries.append(Entry(name, camera_from_world, partial(_lens, cameras, records[camera])))
        except InputError as error:
            entries.append(Entry.faulty(name, error))
    tested = model / "test.txt"
    with blaming(tested):
        return with_split(entries, None, tested.read_text("utf-8-sig").splitlines() if tested.is_file() else None)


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


def _lens(source: Path, record: CameraRecord, _width: int, _height: int) -> Lens:
    with blaming(source):
        return Lens.from_colmap(*record)


def _pose(name: str, pose: list[float]) -> Similarity:
    from scipy.spatial.transform import Rotation

    w, x, y, z, *translation = pose
    if not np.isfinite(pose).all() or not 0.5 < np.hypot.reduce([w, x, y, z]) < 2:
        raise ValueError(f"the pose of {name} is not a unit quaternion and a finite translation")
    return Similarity(Rotation.from_quat([x, y, z, w]).as_matrix(), np.array(translation))
