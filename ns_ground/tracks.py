"""Reads a collection's points with their observations in the stored photos."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ns_ground.options import FeatureOptions
from ns_splat.files.captures import Capture, colmap, colmap_models, find_points, load_photos
from ns_splat.files.captures.layout import transforms_file
from ns_splat.files.captures.tracks import NO_TRACKS, Tracks
from ns_splat.scene.photo import Points
from ns_splat.scene.viewing import evenly_spaced

_TRIANGULATED_PHOTOS = 32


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
