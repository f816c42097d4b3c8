"""Matches between the photos of two parts. They are free of the splats' blur, and need only rough depths."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ns_graphreg.drift.uncertainty import whitening_of
from ns_graphreg.parts import Part
from ns_graphreg.rgbd import Rgbd
from ns_graphreg.thresholds import DriftOptions
from ns_splat.align.deformation import PointMatches
from ns_splat.files.captures.matching import Features, detect, match
from ns_splat.scene.similarity import Similarity, Vectors
from ns_splat.scene.viewing import evenly_spaced


def photo_matches(
    fixed: Part, moving: Part, fixed_from_moving: Similarity, options: DriftOptions
) -> list[PointMatches]:
    """For each pair of photos, its SIFT matches from the moving part's frame to the fixed one's.

    Each side is sure of a point's pixel and vague about its depth, so a match mainly asks that the two rays meet.
    """
    if not (fixed.photos and moving.photos):
        return []
    pairs = _alike_views(fixed, moving, fixed_from_moving, options)
    ours = {index: _located(fixed, index, options) for index in {pair[0] for pair in pairs}}
    theirs = {index: _located(moving, index, options) for index in {pair[1] for pair in pairs}}
    vague = replace(options, depth_error=options.photo_depth_error)
    found = []
    for first, second in pairs:
        own, targets = ours[first]
        other, sources = theirs[second]
        rows = _verified(own, other, options)
        target = targets[rows[:, 0]]
        source = sources[rows[:, 1]]
        moved = fixed_from_moving.apply(source)
        near = np.linalg.norm(moved - target, axis=1) < options.reach * own.camera.project(target)[1]
        if near.sum() >= options.min_matches:
            sides = (own.camera, target[near]), (other.camera.transformed(fixed_from_moving), moved[near])
            deviations = np.concatenate([np.linalg.inv(whitening_of(*side, vague)) for side in sides], axis=2)
            strengths, directions = np.linalg.eigh(deviations @ deviations.swapaxes(1, 2))
            whitening = directions.swapaxes(1, 2) / np.sqrt(strengths)[..., None]
            found.append(PointMatches(source[near], target[near], whitening))
    return found


def _alike_views(
    fixed: Part, moving: Part, fixed_from_moving: Similarity, options: DriftOptions
) -> list[tuple[int, int]]:
    """Pairs of photos, spread over the overlap, that show the same surface from about the same place."""
    centres = np.stack([camera.centre for camera in fixed.cameras])
    pairs = []
    for index in evenly_spaced(range(len(moving.photos)), 4 * options.photos):
        camera = moving.cameras[index]
        points = fixed_from_moving.apply(moving.seen_by(camera)[::8])
        if not len(points):
            continue
        rays = points - fixed_from_moving.apply(camera.centre)
        shifts = np.linalg.norm(points - centres[:, None] - rays, axis=2) / np.linalg.norm(rays, axis=1)
        merits = (np.stack([other.sees(points) for other in fixed.cameras]) / (1 + shifts**2) ** 2).mean(axis=1)
        if merits.max() > options.min_common:
            pairs.append((int(merits.argmax()), index))
    return evenly_spaced(pairs, options.photos)


def _verified(first: Features, second: Features, options: DriftOptions) -> NDArray[np.intp]:
    """The matches (n, 2) that fit one relative pose of the two cameras, whichever that is."""
    import cv2

    rows = match(first, second)
    if len(rows) < options.min_matches:
        return rows[:0]
    rays = (side.camera.rays(side.pixels[own])[:, :2].copy() for side, own in zip((first, second), rows.T, strict=True))
    threshold = 2 * options.pixel_error / first.camera.fx
    inliers = cv2.findEssentialMat(*rays, np.eye(3), cv2.RANSAC, 0.99, threshold, 200)[1]  # type: ignore[call-overload]
    return rows[:0] if inliers is None else rows[inliers[:, 0] > 0]


def _located(part: Part, index: int, options: DriftOptions) -> tuple[Features, Vectors]:
    """A photo's features, and the splat's surface behind each, with NaN where it has none."""
    features = detect(part.photos[index], options.photo_pixels)
    return features, Rgbd.of(part.subsample, features.camera).points(features.pixels)
