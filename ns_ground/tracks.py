"""A collection's points with the pixels that observe them, which bundle adjustment needs and training does not."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ns_ground.options import FeatureOptions
from ns_splat.files.captures import Capture, colmap, colmap_models, find_points, load_photos, triangulation
from ns_splat.files.captures.layout import transforms_file
from ns_splat.scene.photo import Points
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import evenly_spaced

NO_POINTS = Points(np.empty((0, 3)), np.empty((0, 3), np.uint8))
_TRIANGULATED_PHOTOS = 32

Observations = tuple[NDArray[np.float64], list[int]]


class Tracks(triangulation.Tracks):
    """Points with their observations in the stored photos, by shot name."""

    def __len__(self) -> int:
        return len(self.points.positions)

    @staticmethod
    def joined(parts: Sequence[Tracks]) -> Tracks:
        """The points of all parts, in their order."""
        observations: dict[str, Observations] = {}
        first_row = 0
        for part in parts:
            for name, (pixels, rows) in part.observations.items():
                _add(observations, name, pixels, [first_row + row for row in rows])
            first_row += len(part)
        positions = np.concatenate([NO_POINTS.positions, *(part.points.positions for part in parts)])
        colours = np.concatenate([NO_POINTS.rgb, *(part.points.rgb for part in parts)])
        return Tracks(Points(positions, colours), observations)

    def also_seen(self, other: Tracks) -> Tracks:
        """With the observations that `other` has of the same points."""
        observations = dict(self.observations)
        for name, seen in other.observations.items():
            _add(observations, name, *seen)
        return replace(self, observations=observations)

    def at(self, positions: NDArray[np.float64]) -> Tracks:
        """The same tracks, with their points at other positions."""
        return replace(self, points=replace(self.points, positions=positions))

    def transformed(self, target_from_source: Similarity) -> Tracks:
        return self.at(target_from_source.apply(self.points.positions))

    def renamed(self, names: Mapping[str, str]) -> Tracks:
        return replace(self, observations={names[name]: seen for name, seen in self.observations.items()})

    def without(self, names: Container[str]) -> Tracks:
        """Without the observations in the named photos."""
        return replace(self, observations={name: seen for name, seen in self.observations.items() if name not in names})

    def seen_twice(self, names: Iterable[str]) -> Tracks:
        """With only the observations of those points that at least two of the named photos show."""
        seen = {name: self.observations[name] for name in names if name in self.observations}
        counts = np.zeros(len(self), np.intp)
        for _, rows in seen.values():
            counts[rows] += 1
        kept = {
            name: (pixels[counts[rows] > 1], [row for row in rows if counts[row] > 1])
            for name, (pixels, rows) in seen.items()
        }
        return replace(self, observations=kept)


NO_TRACKS = Tracks(NO_POINTS, {})


def _add(observations: dict[str, Observations], name: str, pixels: NDArray[np.float64], rows: list[int]) -> None:
    earlier_pixels, earlier_rows = observations.get(name, (np.empty((0, 2)), []))
    observations[name] = np.concatenate([earlier_pixels, pixels]), earlier_rows + rows


def read_tracks(capture: Capture) -> Tracks:
    """Only a COLMAP model has observations. A capture without points gets some by triangulation."""
    import pycolmap

    if len(capture.shots) < 2:  # A single photo does not tell the scale of its points.
        return NO_TRACKS
    if capture.points is None:
        photos = load_photos(evenly_spaced(capture.shots, _TRIANGULATED_PHOTOS), FeatureOptions.max_pixels)
        return Tracks(find_points(photos), {})
    if transforms_file(capture.path):
        return Tracks(capture.points, {})
    (folder,) = colmap_models(capture.path)
    try:
        model = pycolmap.Reconstruction(folder)
    except (ValueError, IndexError, RuntimeError):  # Other tools write models whose tracks COLMAP itself rejects.
        return Tracks(capture.points, {})
    points = {number: point for number, point in model.points3D.items() if np.isfinite(point.xyz).all()}
    if not points:
        return Tracks(capture.points, {})
    rows = {number: row for row, number in enumerate(points)}
    shots = {shot.name: shot for shot in capture.shots}
    # pycolmap cuts a text model's names at the first space, so the pose helps to tell which photo is meant.
    names = {_key(e.name, e.camera_from_world.translation): e.name for e in colmap.read_entries(folder)}
    observations = {}
    for image in map(model.image, model.reg_image_ids()):
        if shot := shots.get(names.get(_key(image.name, image.cam_from_world().translation), "").replace("\\", "/")):
            seen = [each for each in image.points2D if each.point3D_id in rows]
            listed = model.camera(image.camera_id)
            scale = [shot.lens.width / listed.width, shot.lens.height / listed.height]
            pixels = np.reshape([each.xy for each in seen], (-1, 2)) * scale
            observations[shot.name] = pixels, [rows[each.point3D_id] for each in seen]
    positions, colours = zip(*((point.xyz, point.color) for point in points.values()), strict=True)
    return Tracks(Points(np.array(positions), np.array(colours, np.uint8)), observations)


def _key(name: str, translation: NDArray[np.float64]) -> tuple[str, bytes]:
    return name.partition(" ")[0], translation.astype(np.float32).tobytes()
