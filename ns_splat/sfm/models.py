"""Shots as a COLMAP model in memory, and back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ns_splat.files.captures import Shot
from ns_splat.files.captures.lens import Lens, parameter_names
from ns_splat.files.captures.tracks import Tracks
from ns_splat.optional import require
from ns_splat.scene.similarity import Similarity


def model_of(shots: Sequence[Shot], tracks: Tracks, distorting: bool = False) -> Any:
    """A `pycolmap.Reconstruction`, whose image ids are the shots' indices plus one. Equal lenses share a camera.

    The tracks' pixels are those of the stored photos. With `distorting`, even a pinhole gets terms for distortion.
    """
    import pycolmap

    model = pycolmap.Reconstruction()
    cameras: dict[Lens, int] = {}
    elements: dict[int, list[Any]] = defaultdict(list)
    for number, shot in enumerate(shots, 1):
        if shot.lens not in cameras:
            cameras[shot.lens] = len(cameras) + 1
            camera = pycolmap.Camera(camera_id=len(cameras), **colmap_camera(shot.lens, distorting))
            model.add_camera_with_trivial_rig(camera)
        pixels, rows = tracks.observations.get(shot.name, (np.empty((0, 2)), []))
        image = pycolmap.Image(shot.name, pixels, cameras[shot.lens], number)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(shot.camera.camera_from_world.matrix[:3]))
        for index, row in enumerate(rows):
            elements[row].append(pycolmap.TrackElement(number, index))
    for row, (position, colour) in enumerate(zip(tracks.points.positions, tracks.points.rgb, strict=True)):
        model.add_point3D(position, pycolmap.Track(elements[row]), colour)
    return model


def with_cameras_of(model: Any, shots: Sequence[Shot]) -> list[Shot]:
    """The shots that `model_of` was given, with the poses and lenses that the model has now."""
    changed = []
    for number, shot in enumerate(shots, 1):
        lens, camera_from_world = lens_and_pose(model.image(number))
        changed.append(replace(shot, camera=lens.pinhole(camera_from_world), lens=lens))
    return changed


def lens_and_pose(image: Any) -> tuple[Lens, Similarity]:
    """The lens and the `camera_from_world` of a `pycolmap.Image`."""
    camera = image.camera
    lens = Lens.from_colmap(camera.model.name, camera.width, camera.height, camera.params.tolist())
    return lens, replace(Similarity.from_matrix(image.cam_from_world().matrix()), scale=1.0)


def colmap_camera(lens: Lens, distorting: bool = False) -> dict[str, Any]:
    """The lens in the plainest of COLMAP's models. A resized photo may need two focal lengths where it had one."""
    model = lens.model
    coefficients = lens.coefficients
    widened = model in ("SIMPLE_RADIAL", "RADIAL") and lens.fx != lens.fy
    if not lens.distorts:
        model, coefficients = ("OPENCV", (0.0,) * 4) if distorting else ("PINHOLE", ())
    elif widened or (model == "FULL_OPENCV" and not any(coefficients[4:])):
        model, coefficients = "OPENCV", (*coefficients, 0.0, 0.0, 0.0)[:4]
    focals = [lens.fx, lens.fy] if "fx" in parameter_names(model) else [(lens.fx + lens.fy) / 2]
    parameters = [*focals, lens.cx, lens.cy, *coefficients]
    return {"model": model, "width": lens.width, "height": lens.height, "params": parameters}


@contextmanager
def quiet_pycolmap() -> Iterator[None]:
    """pycolmap logs nothing in the block."""
    log = require("pycolmap", "Posing photos").logging
    level = log.minloglevel
    log.minloglevel = int(log.FATAL)
    try:
        yield
    finally:
        log.minloglevel = level
