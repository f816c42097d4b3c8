"""Which pixels of a photo show a surface that the training photos saw. No splat that is scored has a say in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from ns_splat.files.captures.pictures import resample
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import is_sky
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import render
from ns_splat.scene.viewing import evenly_spaced

_PIXELS = 40_000
_PHOTOS = 64
_GAP = 0.06  # Two pixels show one surface if their points are this close, as a share of the scored pixel's depth,
_COLOUR = 0.3  # and the logarithms of their colours are this close, once the photos' exposures are matched.


@dataclass(frozen=True)
class Surfaces:
    """A small copy of a photo, with the point of the world behind each pixel, row by row."""

    camera: Camera
    points: np.ndarray
    depths: np.ndarray
    log_colours: np.ndarray

    @staticmethod
    def of(photo: Photo, reference: Gaussians[Tensor]) -> Surfaces:
        camera = photo.camera.within(_PIXELS)
        depths = render(reference, camera, with_depth=True).depth.numpy().ravel()
        pixels = np.mgrid[: camera.height, : camera.width].reshape(2, -1)[::-1].T + 0.5
        points = camera.camera_from_world.inverse().apply(camera.rays(pixels) * depths[:, None])
        colours = cv2.blur(resample(photo.rgb, camera.width, camera.height), (3, 3))
        return Surfaces(camera, points, depths, np.log(colours.reshape(-1, 3) + 20.0))

    def seen_in(self, other: Surfaces) -> np.ndarray:
        """The indices of the pixels whose surfaces `other` shows too."""
        inside = np.flatnonzero(other.camera.sees(self.points))
        columns, rows = other.camera.project(self.points[inside])[0].astype(int).T
        there = rows * other.camera.width + columns
        close = np.linalg.norm(self.points[inside] - other.points[there], axis=1) < _GAP * self.depths[inside]
        if not close.any():
            return inside[close]
        differences = self.log_colours[inside[close]] - other.log_colours[there[close]]
        return inside[close][np.abs(differences - np.median(differences, axis=0)).max(axis=1) < _COLOUR]


def masked(photos: Sequence[Photo], training: Sequence[Photo], reference: Gaussians[Tensor], views: int) -> list[Photo]:
    """The photos, masked to what at least `views` training photos saw. `reference` was trained on all of them."""
    reference = reference[torch.from_numpy(~is_sky(reference.numpy()))]
    known = [Surfaces.of(photo, reference) for photo in evenly_spaced(training, _PHOTOS)]
    results = []
    for photo in photos:
        own = Surfaces.of(photo, reference)
        counts = np.bincount(np.concatenate([own.seen_in(other) for other in known]), minlength=len(own.depths))
        seen = (counts >= views).reshape(own.camera.height, own.camera.width).astype(np.uint8)
        seen = cv2.erode(cv2.medianBlur(seen, 7), np.ones((3, 3), np.uint8))
        mask = cv2.resize(seen, (photo.camera.width, photo.camera.height), interpolation=cv2.INTER_NEAREST) > 0
        results.append(replace(photo, mask=mask if photo.mask is None else mask & photo.mask))
    return results
