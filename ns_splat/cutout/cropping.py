"""The part of a photo that holds the subject."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from torch import Tensor

from ns_splat.files.captures.pictures import resample
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import render

Window = tuple[slice, slice]
"""Rows and columns."""

_PROBE = 10_000  # The pixels in which the subject is drawn to find its box.
_SMALLEST = 32  # pixels


def window_of(subject: Gaussians[Tensor], camera: Camera, margin: float) -> Window | None:
    """The box around the subject with a margin, as a share of its size, or None if it is out of view."""
    probe = camera.within(_PROBE)
    places = np.argwhere(render(subject, probe).alpha.numpy(force=True) > 0.1)
    if not len(places):
        return None
    size = np.array([camera.height, camera.width])
    low, high = np.array([places.min(axis=0), places.max(axis=0) + 1]) * size / [probe.height, probe.width]
    room = max(margin * (high - low).max(), _SMALLEST / 2)
    (top, left), (bottom, right) = np.clip([low - room, high + room], 0, size).astype(int).tolist()
    return slice(top, bottom), slice(left, right)


def cropped(photo: Photo, window: Window, pixels: int) -> Photo:
    """That part of the photo, shrunk if need be to about so many pixels."""
    rows, columns = window
    whole = photo.camera
    size = {"width": columns.stop - columns.start, "height": rows.stop - rows.start}
    camera = replace(whole, cx=whole.cx - columns.start, cy=whole.cy - rows.start, **size).within(pixels)

    def part(values: np.ndarray) -> np.ndarray:
        return resample(np.ascontiguousarray(values[window]), camera.width, camera.height)

    alpha = None if photo.alpha is None else part(photo.alpha)
    mask = None if photo.mask is None else part(photo.mask * np.uint8(255)) == 255
    return Photo(photo.name, camera, part(photo.rgb), alpha, mask)
