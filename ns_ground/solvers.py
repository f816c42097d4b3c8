"""Similarities from sightings of which most are wrong."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from ns_ground.sightings import Sightings, lengths
from ns_splat.align.solving import degrees_between, distance_between
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.similarity import Similarity

_FEWEST = 8  # sightings that a photo's pose must fit
_SCALES, _VOTERS = 24, 1000
_FITTED = 16
_WIDENINGS = (4, 3, 2, 2, 1.5, 1.5)
_AGREEING_DEGREES = 10


def register(camera: Camera, sightings: Sightings, seed: int) -> Similarity | None:
    """The `camera_from_world` of one photo, by the estimator with which COLMAP registers photos."""
    import pycolmap

    if len(sightings) < _FEWEST:
        return None
    rays, middle = sightings.rays @ camera.camera_from_world.rotation.T, np.median(sightings.points, axis=0)
    size = float(np.median(lengths(sightings.points - middle))) or 1.0
    options = pycolmap.AbsolutePoseEstimationOptions()
    options.ransac.max_error = float(np.median(sightings.tolerances)) * camera.fx
    options.ransac.max_num_trials, options.ransac.random_seed = 1500, seed
    lens = pycolmap.Camera(model="SIMPLE_PINHOLE", width=1, height=1, params=[camera.fx, 0, 0])
    pixels = camera.fx * rays[:, :2] / rays[:, 2:]
    found = pycolmap.estimate_absolute_pose(pixels, (sightings.points - middle) / size, lens, options)
    if found is None or found["num_inliers"] < _FEWEST:
        return None
    pose = found["cam_from_world"].matrix()
    return Similarity(pose[:, :3], size * pose[:, 3] - pose[:, :3] @ middle)


def generalised(cameras: Sequence[Camera], groups: Sequence[Sightings], seed: int) -> list[Similarity]:
    """Pose and scale of all the photos as one camera, best first. Each group, of one photo's sightings, proposes one.

    Three of the group's sightings fix the pose and one of another photo the scale. All the photos then vote and refit.
    """
    if not any(map(len, groups)):
        return []
    everything, random, proposals = Sightings.joined(groups), np.random.default_rng(seed), []
    voters = everything[sample(np.arange(len(everything)), _VOTERS)]
    for group in filter(len, groups):
        camera = cameras[group.photos[0]]
        if (pose := register(camera, group, seed)) is None:
            continue
        scales = _scales(_anchored(camera, pose, 1.0), pose.inverse().translation, voters)
        scaled = [_anchored(camera, pose, float(scale)) for scale in random.permutation(scales)[:_SCALES]]
        best = max(scaled or [_anchored(camera, pose, 1.0)], key=lambda each: voters.support(each, _WIDENINGS[0]))
        proposals.append(voters.fit(best, _WIDENINGS))
    proposals = distinct(sorted(proposals, key=voters.support, reverse=True), voters)[:_FITTED]
    fitted = [everything.fit(proposal, _WIDENINGS[2:]) for proposal in proposals]
    return distinct(sorted(fitted, key=everything.support, reverse=True), voters)


def aligned(cameras: Sequence[Camera], poses: Sequence[Similarity | None]) -> Similarity | None:
    """What takes the cameras to the `camera_from_world` that some have. Those that turn another way are left out."""
    pairs = [(camera, pose) for camera, pose in zip(cameras, poses, strict=True) if pose is not None]
    if len(pairs) < 2:
        return None
    turns = Rotation.from_matrix([pose.rotation.T @ camera.camera_from_world.rotation for camera, pose in pairs])
    agreeing = max(((turns * turn.inv()).magnitude() < np.radians(_AGREEING_DEGREES) for turn in turns), key=np.sum)
    source = np.array([camera.centre for camera, _ in pairs])[agreeing]
    world = np.array([pose.inverse().translation for _, pose in pairs])[agreeing]
    # Cameras often stand in a line, so the rotation comes from where they look, not from where they stand.
    rotation = turns[agreeing].mean().as_matrix()
    offsets = (source - source.mean(axis=0)) @ rotation.T
    along = float((offsets * (world - world.mean(axis=0))).sum())
    if not along > 0:
        return None
    scale = along / float(np.square(offsets).sum())
    return Similarity(rotation, world.mean(axis=0) - scale * rotation @ source.mean(axis=0), scale)


def same_place(first: Similarity, second: Similarity, eyes: np.ndarray, length: float) -> bool:
    """Whether they put the collection's `eyes` within a patch or two of each other, seen from `length` away."""
    return degrees_between(first, second) < 3 and distance_between(first, second, eyes) < 0.05 * length


def distinct(ranked: Sequence[Similarity], sightings: Sightings) -> list[Similarity]:
    kept: list[Similarity] = []
    for each in ranked:
        length = sightings.lever(each)[1]
        if not any(same_place(each, other, sample(sightings.origins, 32), length) for other in kept):
            kept.append(each)
    return kept


def _anchored(camera: Camera, camera_from_world: Similarity, scale: float) -> Similarity:
    return camera_from_world.inverse() @ Similarity(scale=scale) @ camera.camera_from_world


def _scales(unscaled: Similarity, anchor: np.ndarray, sightings: Sightings) -> np.ndarray:
    """For each ray from elsewhere that can meet its point, the scale about `anchor` at which it comes nearest."""
    rays, baselines = sightings.rays @ unscaled.rotation.T, unscaled.apply(sightings.origins) - anchor
    along, wanted = np.cross(baselines, rays), np.cross(sightings.points - anchor, rays)
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = (along * wanted).sum(axis=1) / np.square(along).sum(axis=1)
        gaps = lengths(wanted - scales[:, None] * along) / lengths(sightings.points - anchor)
    elsewhere = lengths(baselines) > 1e-3 * lengths(baselines).max() + 1e-13 * np.abs(anchor).max()
    return scales[elsewhere & (scales > 0) & (gaps < _WIDENINGS[0] * sightings.tolerances)]
