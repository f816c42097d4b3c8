"""Below the size of a patch: corners of the render are found again in the photos, ever more finely.

Normalised correlation does not mind light or colour, and where it succeeds is evidence that the place is right.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ns_ground.drawing import draw, surface
from ns_ground.reference import Reference
from ns_ground.sample import Sample
from ns_ground.sightings import Sightings
from ns_splat.align.solving import Vectors
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity

COARSE, FINE = (25_000, 25_000, 100_000), (100_000, 400_000)
"""Pixels a photo, in each pass."""
_HALF, _REACH = 7, 8  # pixels from a corner to the edge of its window, and how far the window is shifted
_CORNERS = 400
_CORRELATION = 0.5
_WIDENINGS = (8, 6, 4, 3, 2, 2, 1.5, 1.5)


def polish(reference: Reference, sample: Sample, world_from_source: Similarity, passes: tuple[int, ...]) -> Similarity:
    for pixels in passes:
        found, _ = find_corners(reference, sample, world_from_source, pixels)
        if len(found):
            world_from_source = found.fit(world_from_source, _WIDENINGS)
    return world_from_source


def find_corners(
    reference: Reference, sample: Sample, world_from_source: Similarity, pixels: int
) -> tuple[Sightings, NDArray[np.intp]]:
    """The sightings, to a tolerance of one pixel, and how many corners each photo's render has."""
    parts, counts = [], []
    for index, photo in enumerate(sample.within(pixels)):
        camera = photo.camera.transformed(world_from_source)
        image, depths = draw(reference.sketch if pixels <= COARSE[-1] else reference.whole, camera)
        in_render, in_photo = _track(image.numpy(force=True), np.isfinite(depths), photo)
        found = np.isfinite(in_photo[:, 0])
        parts.append(Sightings.of(index, photo.camera, in_photo[found], surface(camera, depths, in_render[found]), 1.0))
        counts.append(len(in_render))
    return Sightings.joined(parts), np.array(counts)


def _track(render: NDArray[np.float32], solid: NDArray[np.bool_], photo: Photo) -> tuple[Vectors, Vectors]:
    """The render's corners, and where each is in the photo, or NaN."""
    import cv2

    drawn, taken, margin = _detail(render), _detail(photo.rgb / np.float32(255)), _HALF + _REACH
    allowed = np.zeros(solid.shape, np.uint8)
    shown = solid if photo.mask is None else solid & photo.mask
    allowed[margin:-margin, margin:-margin] = shown[margin:-margin, margin:-margin]
    apart = max(_HALF, 0.6 * (solid.size / _CORNERS) ** 0.5)
    picked = cv2.goodFeaturesToTrack(drawn, _CORNERS, 0.01, apart, mask=allowed, blockSize=_HALF)
    corners = np.reshape([] if picked is None else picked, (-1, 2)).astype(int)
    shifts = np.full(corners.shape, np.nan)
    for shift, (x, y) in zip(shifts, corners.tolist(), strict=True):
        window = drawn[y - _HALF : y + _HALF + 1, x - _HALF : x + _HALF + 1]
        around = taken[y - margin : y + margin + 1, x - margin : x + margin + 1]
        scores = cv2.matchTemplate(around, window, cv2.TM_CCOEFF_NORMED)
        _, best, _, (column, row) = cv2.minMaxLoc(scores)
        if best > _CORRELATION and min(column, row) > 0 and max(column, row) < 2 * _REACH:
            across, down = scores[row, column - 1 : column + 2], scores[row - 1 : row + 2, column]
            shift[:] = column - _REACH + _peak(*across.tolist()), row - _REACH + _peak(*down.tolist())
    return corners + 0.5, corners + 0.5 + shifts


def _detail(rgb: np.ndarray) -> np.ndarray:
    """Brightness without its finest grain, which a render lacks, and without its slow changes, which are light."""
    import cv2

    grey = np.sqrt(rgb.mean(axis=2, dtype=np.float32).clip(min=0))
    return cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 4)


def _peak(before: float, best: float, after: float) -> float:
    return (after - before) / (4 * best - 2 * (before + after) + 1e-9)
