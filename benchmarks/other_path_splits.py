"""Captures to train on, each with photos of the same place from another path."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.running import DATA
from ns_splat.demo.room import Room, walk
from ns_splat.files.captures import Shot, load_photos, read_capture, write_capture
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import evenly_spaced

MAX_PIXELS = 500_000
"""The default of `ns-train` on a CPU. No photo of these splits is larger."""
_OTHER_PHOTOS = 16


@dataclass(frozen=True)
class Split:
    capture: Path
    """What `ns-train` is given. Its points, if it has any, owe nothing to the other path."""
    other: list[Photo]
    """The photos from the other path, in the capture's frame. If they have masks, those say what is scored."""
    exact: bool = False
    """Whether the photos are scored with no gain, which would hide a veil of one colour."""


def _photos(shots: Sequence[Shot]) -> list[Photo]:
    return load_photos(shots, MAX_PIXELS)


def _written(folder: Path, training: Sequence[Photo], held_out: Sequence[Photo]) -> Path:
    write_capture(folder, training, held_out)
    return folder


def _but_every_eighth(photos: Sequence[Photo]) -> list[Photo]:
    return [photo for index, photo in enumerate(photos) if index % 8]


def fountain(scratch: Path) -> Split:
    """The first five photos against the seventh to the tenth. The sixth is held out."""
    photos = _photos(read_capture(DATA / "fountain").shots)
    return Split(_written(scratch, photos[:5], photos[5:6]), photos[6:10])


def courtyard(_: Path) -> Split:
    """A walk around a courtyard against close photos of its gate and its fountain."""
    shots = [*read_capture(DATA / "courtyard/entry").shots, *read_capture(DATA / "fountain").shots]
    return Split(DATA / "courtyard/yard", _photos(evenly_spaced(shots, _OTHER_PHOTOS)))


def hall(_: Path) -> Split:
    """One part of a ray-traced room against the two others."""
    frames = json.loads((DATA / "hall/truth.json").read_text())["world_from_source"]
    world_from_part = {name: Similarity.from_matrix(np.array(matrix)) for name, matrix in frames.items()}
    other = []
    for name in ("part_b", "part_c"):
        capture_from_part = world_from_part["part_a"].inverse() @ world_from_part[name]
        shots = evenly_spaced(read_capture(DATA / "hall" / name).shots, _OTHER_PHOTOS // 2)
        other += [replace(photo, camera=photo.camera.transformed(capture_from_part)) for photo in _photos(shots)]
    return Split(DATA / "hall/part_a", other)


def sky(_: Path) -> Split:
    """A walk around a hut under far clouds against views from above and from outside the walk."""
    folder = DATA.parent / "cases/sky_floaters"
    return Split(folder, _photos(read_capture(folder / "other_path").shots), exact=True)


def bonsai(scratch: Path) -> Split:
    """The lower half of the cameras against the highest."""
    shots = read_capture(DATA / "bonsai").shots
    rotations = np.stack([shot.camera.camera_from_world.rotation for shot in shots])
    up = np.linalg.svd(rotations[:, 0])[2][2]  # Square to every camera's x axis, as they were held level.
    up *= -np.sign(rotations[:, 1].mean(axis=0) @ up)
    by_height = sorted(shots, key=lambda shot: shot.camera.centre @ up)
    lower = _photos(sorted(by_height[: len(shots) // 2], key=lambda shot: shot.name))
    return Split(_written(scratch, _but_every_eighth(lower), lower[::8]), _photos(by_height[-_OTHER_PHOTOS:]))


def room(scratch: Path) -> Split:
    """A walk through the demo's room against views from under its ceiling and from close to its furniture."""
    scene = Room.furnished(seed=0)
    cameras = walk(side=-1, count=33)
    lens = cameras[0].fx, cameras[0].width, cameras[0].height
    others = []
    for angle in np.radians(np.linspace(70, 290, _OTHER_PHOTOS // 2)):
        x, y = np.cos(angle), np.sin(angle)
        others.append(Camera.looking_at((2.2 * x, 1.7 * y, 2.85), (-0.6, 0, 0.3), (0, 0, 1), *lens))
        others.append(Camera.looking_at((1.5 * x - 1.2, 1.5 * y, 1.25), (-1.2, 0, 0.5), (0, 0, 1), *lens))
    photos = [Photo(f"{index:02d}.png", camera, scene.rgb(camera)) for index, camera in enumerate(cameras + others)]
    walked = photos[: len(cameras)]
    return Split(_written(scratch, _but_every_eighth(walked), walked[::8]), photos[len(cameras) :])


SPLITS: dict[str, Callable[[Path], Split]] = {
    split.__name__: split for split in (fountain, courtyard, hall, sky, bonsai, room)
}
"""Each takes a folder that it may write a capture into. `bonsai` and `room` are kept out of all tuning."""
