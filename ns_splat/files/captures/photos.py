"""From shots to the undistorted photos that training looks at."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.captures import pictures
from ns_splat.files.captures.capture import Shot
from ns_splat.files.captures.lens import Lens, undistortion_map
from ns_splat.files.captures.masks import is_inverted
from ns_splat.files.spilling import spilled
from ns_splat.progress import track
from ns_splat.scene.blocks import in_threads
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo

_LENSES = 8  # Their maps are kept for the photos that follow.


def working_camera(shot: Shot, max_pixels: int) -> Camera:
    """The camera of the shot's photo, shrunk if need be to at most `max_pixels`."""
    width, height = shot.camera.width, shot.camera.height
    if width * height <= max_pixels:
        return shot.camera
    shrunk = (max(1, math.isqrt(max_pixels * a // b)) for a, b in ((width, height), (height, width)))
    return shot.camera.resized(*(min(side, max_pixels) for side in shrunk))


def load_photos(shots: Sequence[Shot], max_pixels: int) -> list[Photo]:
    """Decoded, shrunk to `working_camera` and undistorted, in the order given."""
    shared_map = lru_cache(maxsize=_LENSES)(undistortion_map)
    with pictures.without_size_warnings():
        photos = in_threads(lambda shot: _load(shot, working_camera(shot, max_pixels), shared_map), shots)
        return spilled(track(photos, "Reading photos", len(shots)))


def _load(shot: Shot, camera: Camera, map_for: Callable[[Lens], NDArray[np.float32]]) -> Photo:
    import cv2

    def undistorted(pixels: np.ndarray, interpolation: int) -> np.ndarray:
        if not shot.lens.distorts:
            return pixels
        places = map_for(shot.lens.resized(camera.width, camera.height))
        return cv2.remap(pixels, places, None, interpolation, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]

    rgb = undistorted(pictures.read_colours(shot.path, camera.width, camera.height), cv2.INTER_CUBIC)
    alpha = mask = None
    if rgb.shape[2] == 4:
        alpha = rgb[..., 3].copy()
        rgb = np.minimum(rgb[..., :3], alpha[..., None])  # Cubic interpolation overshoots.
    if shot.response and alpha is None:
        rgb = shot.response.undone(rgb)
    if shot.mask:
        kept = pictures.read_mask(shot.mask, camera.width, camera.height, is_inverted(shot.mask))
        mask = undistorted(kept, cv2.INTER_LINEAR) == 255
    return Photo(shot.name, camera, rgb, alpha, None if mask is None or mask.all() else mask)
