"""DINOv2's patches of photos, which are first turned the same way up, since its features change with a turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from ns_splat.files.cache import cached
from ns_splat.files.captures.pictures import resample
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity
from ns_splat.vision.features import Dino
from ns_splat.vision.keypoints import Keypoints, keypoints
from ns_splat.vision.loading import fast_precision, fingerprint

_PATCH_PIXELS = 100  # A patch holds at least this many of a photo's pixels.
_THUMBNAIL = 25_000  # pixels
_QUARTER = Similarity(np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]))


def turned(photo: Photo, quarters: int) -> Photo:
    """The photo and its camera after that many quarter turns, anticlockwise."""
    for _ in range(quarters):
        c = photo.camera
        camera = Camera(_QUARTER @ c.camera_from_world, c.fy, c.fx, c.cy, c.width - c.cx, c.height, c.width)
        layers: list[Any] = [x if x is None else np.rot90(x).copy() for x in (photo.rgb, photo.alpha, photo.mask)]
        photo = Photo(photo.name, camera, *layers)
    return photo


def tops(camera: Camera) -> NDArray[np.float64]:
    """(4, 3): where the picture's top points in the world, after each number of quarter turns."""
    right, down, _ = camera.camera_from_world.rotation
    return np.stack([-down, right, down, -right])


def turns_towards(camera: Camera, up: NDArray[np.float64]) -> int:
    """The quarter turns after which the picture's top points most nearly `up`."""
    return int(np.argmax(tops(camera) @ up))


def upright(photos: Sequence[Photo], up: NDArray[np.float64]) -> list[Photo]:
    return [turned(photo, turns_towards(photo.camera, up)) for photo in photos]


def resized(photo: Photo, pixels: int) -> Photo:
    """The photo in about that many pixels. Only a thumbnail is enlarged. What is transparent is masked."""
    camera = photo.camera
    own = camera.width * camera.height
    factor = (min(pixels, max(own, _THUMBNAIL)) / own) ** 0.5
    size = max(1, round(camera.width * factor)), max(1, round(camera.height * factor))
    mask = usable(photo, size[1], size[0]).numpy() > 0.99
    return replace(photo, camera=camera.resized(*size), rgb=resample(photo.rgb, *size), alpha=None, mask=mask)


def usable(photo: Photo, rows: int, columns: int) -> Float[Tensor, "rows columns"]:
    """The share of each cell of a grid that is neither masked nor transparent."""
    if photo.alpha is None and photo.mask is None:
        return torch.ones(rows, columns)
    shown = np.where(True if photo.mask is None else photo.mask, 255 if photo.alpha is None else photo.alpha, 0)
    return F.adaptive_avg_pool2d(torch.from_numpy(shown)[None] / 255, (rows, columns))[0]


def patches_of(photo: Photo, dino: Dino, most: int) -> Float[Tensor, "rows columns c"]:
    count = min(most, max(_THUMBNAIL, photo.rgb[..., 0].size) // _PATCH_PIXELS)

    def compute() -> dict[str, np.ndarray]:
        with fast_precision():  # It turns a feature by about one degree.
            patches = dino.patches(torch.tensor(photo.rgb) / 255, count)
        return {"patches": patches.half().numpy(force=True)}

    stored = cached("ground-patches", [photo.rgb, count, fingerprint(dino.name)], compute)
    return torch.from_numpy(stored["patches"]).to(dino.device).float()


def sift(photo: Photo) -> Keypoints:
    return keypoints(photo.rgb, 2000, photo.mask)
