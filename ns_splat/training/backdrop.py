"""A studio backdrop: one flat colour all around the subject. It is left out of the splat."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ns_splat.scene.photo import Photo
from ns_splat.scene.viewing import evenly_spaced

Colour = NDArray[np.uint8]

_PHOTOS = 24
_TOLERANCE = 4  # of 255. It allows for JPEG's noise.
_SIDE = 0.3  # The backdrop fills this share of each side of a typical photo. A sky never reaches all four,
_BORDER = 0.5  # and this share of the whole border.
_BLACK = np.zeros(3, np.uint8)
_BLACK_BORDER = 0.2  # Black cannot be a sky that should be kept, so the subject may run out of the picture.
_POCKET = 0.002  # of the picture. A smaller patch of that colour inside the subject's outline may be part of it.


def backdrop_of(photos: Sequence[Photo]) -> Colour | None:
    """The colour of the backdrop that the photos share, if they have one."""
    opaque = [photo.rgb for photo in evenly_spaced(photos, _PHOTOS) if photo.alpha is None]
    if not opaque:
        return None
    sides = [(rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]) for rgb in opaque]

    def shares(colour: Colour) -> NDArray[np.float64]:
        return np.median([[_matches(side, colour).mean() for side in four] for four in sides], axis=0)

    colour = np.median(np.vstack([side for four in sides for side in four]), axis=0).astype(np.uint8)
    if shares(colour).min() > _SIDE and shares(colour).mean() > _BORDER:
        return colour
    return _BLACK if shares(_BLACK).mean() > _BLACK_BORDER else None


def trimap(rgb: NDArray[np.uint8], backdrop: Colour) -> NDArray[np.int8]:
    """1 where a picture surely shows the subject, -1 where it surely shows the backdrop, and 0 elsewhere."""
    plain = _matches(rgb, backdrop)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(plain.view(np.uint8), connectivity=4)
    outside = statistics[:, cv2.CC_STAT_AREA] > _POCKET * plain.size
    outside[np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]] = True
    subject = cv2.erode((~plain).view(np.uint8), np.ones((5, 5), np.uint8))
    return subject.view(np.int8) - (plain & outside.take(labels.astype(np.intp)))


def cut_out(photo: Photo, backdrop: Colour | None) -> Photo:
    """The photo with its backdrop masked."""
    return photo if backdrop is None else replace(photo, mask=photo.shown & (trimap(photo.rgb, backdrop) >= 0))


def _matches(pixels: NDArray[np.uint8], colour: Colour) -> NDArray[np.bool_]:
    return np.abs(pixels.astype(np.int16) - colour).max(axis=-1) <= _TOLERANCE
