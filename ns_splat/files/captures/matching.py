"""Features, and which of them are the same spot in two photos."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.captures.pictures import resample
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.vision.keypoints import Keypoints, keypoints

_PIXELS = (40_000, 300_000)
_FEATURES_PER_PIXEL = 0.02
_MAX_FEATURES = 3000
_RATIO = 0.85
_PARTNER_RANKS = (0, 2, 6, 14)  # Near photos match best, and far ones fix the depth. Frame rates vary.


@dataclass(frozen=True, eq=False)
class Features:
    camera: Camera
    """At the size that they were found at."""
    pixels: NDArray[np.float64]
    rgb: NDArray[np.uint8]
    descriptors: NDArray[np.float32]
    """Of unit length."""


def choose_pairs(cameras: Sequence[Camera], count: int) -> list[tuple[int, int]]:
    """Up to `count` photos, spread over the capture, each with some that stand near and face the same way."""
    anchors = evenly_spaced(range(len(cameras)), count)
    pairs = set()
    for anchor, ranked in zip(anchors, ranked_partners(anchors, cameras), strict=True):
        partners = [ranked[min(rank, len(ranked) - 1)] for rank in _PARTNER_RANKS if ranked]
        pairs |= {(min(anchor, partner), max(anchor, partner)) for partner in partners}
    return sorted(pairs)


def ranked_partners(anchors: Sequence[int], cameras: Sequence[Camera]) -> Iterator[list[int]]:
    """For each anchor, the cameras that stand elsewhere and face its way, the nearest and most alike first."""
    centres = np.array([camera.centre for camera in cameras])
    forwards = np.array([camera.camera_from_world.rotation[2] for camera in cameras])
    for anchor in anchors:
        distances = np.linalg.norm(centres - centres[anchor], axis=1)
        facing = forwards @ forwards[anchor]
        usable = np.flatnonzero((distances > 1e-6 * distances.max()) & (facing > 0))
        usual = np.median(distances[usable]) if len(usable) else 1.0
        cost = distances[usable] / usual + 2 * np.arccos(facing[usable].clip(max=1))
        yield usable[np.argsort(cost, kind="stable")].tolist()


def detect(photo: Photo, pixels: float) -> Features:
    """RootSIFT features, outside whatever is masked or transparent. They are sought in about that many pixels."""
    pixels = int(np.clip(pixels, *_PIXELS))
    camera = photo.camera.within(pixels)
    rgb = resample(photo.rgb, camera.width, camera.height)
    usable = np.full(photo.rgb.shape[:2], 255, np.uint8) if photo.alpha is None else photo.alpha
    usable = resample(usable if photo.mask is None else usable * photo.mask, camera.width, camera.height)
    found = keypoints(rgb, min(_MAX_FEATURES, round(_FEATURES_PER_PIXEL * pixels)), usable > 127)
    columns, rows = found.pixels.astype(int).clip(0, [camera.width - 1, camera.height - 1]).T
    return Features(camera, found.pixels, rgb[rows, columns], found.descriptors)


def match(a: Features | Keypoints, b: Features | Keypoints) -> NDArray[np.intp]:
    """(n, 2) indices of features that are each other's best match, and clearly better than the next."""
    if min(len(a.pixels), len(b.pixels)) < 2:
        return np.empty((0, 2), np.intp)
    similarity = a.descriptors @ b.descriptors.T
    rows = np.arange(len(similarity))
    best = similarity.argmax(axis=1)
    first = similarity[rows, best]
    mutual = first == similarity.max(axis=0)[best]
    similarity[rows, best] = -1
    distinct = 1 - first < _RATIO**2 * (1 - similarity.max(axis=1))
    return np.column_stack([rows, best])[mutual & distinct]
