"""Similarities from correspondences of which most are wrong."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ns_ground.correspondences import Correspondences, lengths
from ns_ground.options import Options
from ns_splat.align.closed_form import fit_similarity
from ns_splat.align.distances import distinct
from ns_splat.files.captures import Shot
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere, sample
from ns_splat.scene.similarity import Similarity

_MAX_ZOOM = 8.0  # Chance matches in a small part of a picture fit lenses that nobody uses.


class Registration(NamedTuple):
    camera_from_world: Similarity
    zoom: float
    """The factor on the camera's focal length with which that pose fits."""
    inliers: Correspondences


def register(camera: Camera, found: Correspondences, options: Options, any_zoom: bool = False) -> Registration | None:
    """The pose of one photo, by the estimator with which COLMAP registers photos."""
    import pycolmap

    if len(found) < options.initialisation.min_inliers:
        return None
    rays = found.rays @ camera.camera_from_world.rotation.T
    middle, size = bounding_sphere(found.points)
    settings = pycolmap.AbsolutePoseEstimationOptions(estimate_focal_length=any_zoom)
    settings.ransac.max_error = float(np.median(found.tolerances)) * camera.fx
    settings.ransac.max_num_trials = 1500
    settings.ransac.random_seed = options.seed
    lens = pycolmap.Camera(model="SIMPLE_PINHOLE", width=camera.width, height=camera.height, params=[camera.fx, 0, 0])
    pixels = camera.fx * rays[:, :2] / rays[:, 2:]
    result = pycolmap.estimate_absolute_pose(pixels, (found.points - middle) / size, lens, settings)
    if result is None or result["num_inliers"] < options.initialisation.min_inliers:
        return None
    if not 1 / _MAX_ZOOM < lens.focal_length / camera.fx < _MAX_ZOOM:
        return None
    pose = result["cam_from_world"].matrix()
    camera_from_world = Similarity(pose[:, :3], size * pose[:, 3] - pose[:, :3] @ middle)
    return Registration(camera_from_world, lens.focal_length / camera.fx, found[result["inlier_mask"]])


def pose_and_scale(cameras: Sequence[Camera], groups: Sequence[Correspondences], options: Options) -> list[Similarity]:
    """Places for all the photos as one generalised camera, best first. A group is one photo's matches with one view.

    Each group is cut down to the inliers of its photo's own pose, and then proposes the best of its minimal samples,
    which take two of its matches and two of another photo. All matches vote, and the proposals are refitted to them.
    """
    registered = []
    for group in filter(len, groups):
        camera = cameras[group.photos[0]]
        if found := register(camera, group, options):
            unscaled = found.camera_from_world.inverse() @ camera.camera_from_world
            errors = group.errors(unscaled)
            inliers = group[np.argsort(errors)[: max(2, sum(errors < 1))]]
            registered.append((unscaled, inliers))
    if not registered:
        return []
    voters = Correspondences.joined(groups)
    voters = voters[sample(np.arange(len(voters)), 1000)]
    gates = options.initialisation.gates
    random = np.random.default_rng(options.seed)
    proposals = []
    for unscaled, inliers in registered:
        partners = [other for _, other in registered if other.photos[0] != inliers.photos[0]]
        solutions = [unscaled]  # Photos from one spot have no other, and verification then says so.
        for index in random.integers(len(partners), size=options.initialisation.samples) if partners else ():
            halves = [each[random.choice(len(each), 2, replace=False)] for each in (inliers, partners[index])]
            # The solver eliminates shift and scale with its first two rays, so those must be of different photos.
            solutions += _gp4ps(Correspondences.joined(halves)[[0, 2, 1, 3]])
        proposals.append(voters.fit(max(solutions, key=lambda each: voters.support(each, gates[0])), gates))
    ranked = sorted(proposals, key=voters.support, reverse=True)
    centres = sample(voters.origins, 32)
    return distinct(ranked, centres, lambda at: options.same_distance * voters.pivot(at).length, options.same_degrees)


def _gp4ps(four: Correspondences) -> list[Similarity]:
    """PoseLib's minimal solver, on points that are centred and scaled first. It solves `s p + d x = R X + t`."""
    import poselib

    source, world = (_normalising(points) for points in (four.origins, four.points))
    poses, scales = poselib.gp4ps(source.apply(four.origins), four.rays, world.apply(four.points), True)
    return [
        world.inverse() @ Similarity(pose.R.T, -pose.R.T @ pose.t, scale) @ source
        for pose, scale in zip(poses, scales, strict=True)
        if scale > 0 and np.isfinite(pose.Rt).all()
    ]


def _normalising(points: np.ndarray) -> Similarity:
    size = float(lengths(points - points.mean(axis=0)).max()) or 1.0
    return Similarity(translation=-points.mean(axis=0) / size, scale=1 / size)


def align_cameras(cameras: Sequence[Camera], poses: Sequence[Similarity | None]) -> Similarity | None:
    """What takes the cameras to the `camera_from_world` that some have. Those 10 degrees off the rest are left out."""
    pairs = [(camera, pose) for camera, pose in zip(cameras, poses, strict=True) if pose is not None]
    if len(pairs) < 2:
        return None
    turns = Rotation.from_matrix([pose.rotation.T @ camera.camera_from_world.rotation for camera, pose in pairs])
    agreeing = max(((turns * turn.inv()).magnitude() < np.radians(10) for turn in turns), key=np.sum)
    source = np.array([camera.centre for camera, _ in pairs])[agreeing]
    world = np.array([pose.inverse().translation for _, pose in pairs])[agreeing]
    try:  # Cameras often stand in a line, so the rotation comes from where they look, not from where they stand.
        return fit_similarity(source, world, rotation=turns[agreeing].mean().as_matrix())
    except ValueError:
        return None


def similarity_between(shots: Sequence[Shot], adjusted: Sequence[Shot], scale: float) -> Similarity:
    """What takes the shots nearest to their adjusted cameras. It has `scale` where they do not tell one."""
    poses = [shot.camera.camera_from_world for shot in adjusted]
    by_first = poses[0].inverse() @ Similarity(scale=scale) @ shots[0].camera.camera_from_world
    return align_cameras([shot.camera for shot in shots], poses) or by_first
