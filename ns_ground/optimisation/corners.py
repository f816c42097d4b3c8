"""Refinement below the size of a patch: corners of the render are found again in the photos, ever more finely.

Normalised cross-correlation does not mind light or colour, and its success is evidence that the place is right.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ns_ground.correspondences import Correspondences
from ns_ground.features.meta_image import MetaImage
from ns_ground.features.renderer import unproject
from ns_ground.options import CornerOptions
from ns_ground.reference import Reference
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity, Vectors


def refine(
    reference: Reference,
    meta: MetaImage,
    world_from_source: Similarity,
    passes: Sequence[int],
    options: CornerOptions,
) -> Similarity:
    for pixels in passes:
        found, _ = find_corners(reference, meta.within(pixels), world_from_source, options)
        if len(found):
            world_from_source = found.fit(world_from_source, options.gates)
    return world_from_source


def find_corners(
    reference: Reference, photos: Sequence[Photo], world_from_source: Similarity, options: CornerOptions
) -> tuple[Correspondences, NDArray[np.intp]]:
    """The corners that are found, with a tolerance of one pixel, and how many each photo's render has."""
    parts = []
    counts = []
    for index, photo in enumerate(photos):
        camera = photo.camera.transformed(world_from_source)
        small = camera.width * camera.height < 2 * options.coarse[-1]
        renderer = reference.subsample if small else reference.whole
        image, depths = renderer.rgbd(camera)
        in_render, in_photo = _track(image.numpy(force=True), np.isfinite(depths), photo, options)
        found = np.isfinite(in_photo[:, 0])
        points = unproject(camera, depths, in_render[found])
        parts.append(Correspondences.of(index, photo.camera, in_photo[found], points, 1.0))
        counts.append(len(in_render))
    return Correspondences.joined(parts), np.array(counts)


def _track(
    render: np.ndarray, solid: NDArray[np.bool_], photo: Photo, options: CornerOptions
) -> tuple[Vectors, Vectors]:
    """The render's corners, and where each is in the photo, or NaN."""
    import cv2

    drawn = band_pass(render)
    taken = band_pass(photo.rgb / np.float32(255))
    half = options.window
    margin = half + options.reach
    allowed = np.zeros(solid.shape, np.uint8)
    shown = solid if photo.mask is None else solid & photo.mask
    allowed[margin:-margin, margin:-margin] = shown[margin:-margin, margin:-margin]
    apart = max(half, 0.6 * (solid.size / options.count) ** 0.5)
    picked = cv2.goodFeaturesToTrack(drawn, options.count, 0.01, apart, mask=allowed, blockSize=half)
    corners = np.reshape([] if picked is None else picked, (-1, 2)).astype(int)
    shifts = np.full(corners.shape, np.nan)
    for shift, (x, y) in zip(shifts, corners.tolist(), strict=True):
        window = drawn[y - half : y + half + 1, x - half : x + half + 1]
        around = taken[y - margin : y + margin + 1, x - margin : x + margin + 1]
        scores = cv2.matchTemplate(around, window, cv2.TM_CCOEFF_NORMED)
        _, best, _, (column, row) = cv2.minMaxLoc(scores)
        if best > options.min_ncc and min(column, row) > 0 and max(column, row) < 2 * options.reach:
            shift[0] = column - options.reach + _peak(*scores[row, column - 1 : column + 2].tolist())
            shift[1] = row - options.reach + _peak(*scores[row - 1 : row + 2, column].tolist())
    return corners + 0.5, corners + 0.5 + shifts


def band_pass(rgb: np.ndarray) -> np.ndarray:
    """Brightness without its finest grain, which a render lacks, and without its slow changes, which are light."""
    import cv2

    grey = np.sqrt(rgb.mean(axis=2, dtype=np.float32).clip(min=0))
    return cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 4)


def _peak(before: float, best: float, after: float) -> float:
    """How far from the middle of three scores the parabola through them peaks."""
    return (after - before) / (4 * best - 2 * (before + after) + 1e-9)
