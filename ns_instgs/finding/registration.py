"""Coarse-to-fine registration: first guesses from FPFH and from the shapes' axes, then ICP on all of them at once."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from ns_instgs.finding.options import RegistrationOptions
from ns_instgs.finding.point_cloud import PointCloud
from ns_instgs.finding.scene import SearchScene
from ns_splat.align.closed_form import ransac
from ns_splat.align.distances import distinct
from ns_splat.align.icp import icp
from ns_splat.scene.similarity import Similarity, Vectors


def plausible_scales(template: PointCloud, target: PointCloud, options: RegistrationOptions) -> list[float]:
    """The scale 1 if the target could be a part of the template, and the radii's ratio if their proportions agree."""
    ratio = target.radius / template.radius
    scales = [1.0] if 0.4 < ratio < 1.3 else []
    proportional = np.abs(target.extents / target.radius - template.extents / template.radius).max() < 0.08
    return [*scales, ratio] if proportional and 0.1 < abs(np.log(ratio)) < np.log(options.max_scale) else scales


def register(scene: SearchScene, template: PointCloud, target: PointCloud, scale: float) -> list[Similarity]:
    """Each `target_from_template` that fits, best first: several for a symmetric object. The target may be a part."""
    options = scene.thresholds.registration

    def placed(rotation: Vectors, anchor: Vectors = template.centre) -> Similarity:
        return Similarity(rotation, target.centre - scale * rotation @ anchor, scale)

    flips = ([1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1])
    yaws = _turns(scene.up, options.turns)
    guesses = [placed(target.axes * signs @ template.axes.T) for signs in flips]
    guesses += [placed(yaw) for yaw in yaws]
    guesses += _by_fpfh(template, target, scale)
    # Where both stand on one floor, a part is that of the template at its own height.
    level = np.abs((template.points - target.centre) @ scene.up) < 2 * np.std(target.points @ scene.up)
    if 0.1 < level.mean() < 0.9:
        guesses += [placed(yaw, template.points[level].mean(axis=0)) for yaw in yaws]
    fits = _refined(scene, template, target, guesses)
    if not fits:
        return []
    best = max(fits, key=fits.__getitem__)
    fits |= _refined(scene, template, target, [best @ turn for turn in symmetries(template, options)])
    rivals = [pose for pose, fit in fits.items() if fit > options.rival_fit * max(fits.values())]
    kept = distinct_poses(sorted(rivals, key=fits.__getitem__, reverse=True), template)
    # ICP turns a flat, noisy shape at random, and such copies often stand in a row.
    return [*kept[: options.max_poses], placed(np.eye(3))]


def symmetries(template: PointCloud, options: RegistrationOptions) -> list[Similarity]:
    """The turns about its principal axes that leave the shape about as it is."""
    rotations = [rotation for axis in template.axes.T for rotation in _turns(axis, options.turns)[1:]]
    turns = [Similarity(rotation, template.centre - rotation @ template.centre) for rotation in rotations]
    points = template.points[:64]
    return [turn for turn in turns if _overlap(template.tree, turn.apply(points), template.tolerance) > 0.6]


def on_scene(scene: SearchScene, template: PointCloud, pose: Similarity) -> float:
    """The share of the template that the pose puts on the scene's surfaces, or 0 if that is too little for a copy."""
    share = _overlap(scene.surfaces, pose.apply(template.points[:200]), pose.scale * template.tolerance)
    return share if share > scene.thresholds.registration.min_on_scene else 0.0


def distinct_poses(ranked: list[Similarity], template: PointCloud) -> list[Similarity]:
    return distinct(ranked, template.points[:64], lambda pose: 0.1 * pose.scale * template.radius)


def _refined(
    scene: SearchScene, template: PointCloud, target: PointCloud, guesses: list[Similarity]
) -> dict[Similarity, float]:
    """The guesses that fit after ICP, each with its fit. ICP moves the target, which may be only a part."""
    reaches = np.geomspace(0.5 * template.radius, 1.5 * template.tolerance, 12)
    fits = {}
    for inverse in icp(target.points[:96], template.tree, [guess.inverse() for guess in guesses], reaches, soft=True):
        pose = _levelled(inverse.inverse(), template, scene)
        on_template = _overlap(template.tree, pose.inverse().apply(target.points[:200]), template.tolerance)
        if on_template > scene.thresholds.registration.min_on_template and (share := on_scene(scene, template, pose)):
            fits[pose] = on_template * share
    return fits


def _levelled(pose: Similarity, template: PointCloud, scene: SearchScene) -> Similarity:
    """A pose that is nearly upright made so, as ICP tilts an object that is seen from one side. Others are kept."""
    tilted = pose.rotation @ scene.up
    if tilted @ scene.up < np.cos(np.radians(scene.thresholds.registration.max_tilt)):
        return pose
    rotation = Rotation.from_rotvec(np.cross(tilted, scene.up)).as_matrix() @ pose.rotation
    return Similarity(rotation, pose.apply(template.centre) - pose.scale * rotation @ template.centre, pose.scale)


def _turns(axis: Vectors, count: int) -> list[Vectors]:
    return list(Rotation.from_rotvec(np.outer(np.arange(count) * 2 * np.pi / count, axis)).as_matrix())


def _overlap(tree: KDTree, points: Vectors, tolerance: float) -> float:
    """The share of the points that lie near the tree's. A point counts less the farther it is."""
    distances = tree.query(points, distance_upper_bound=2 * tolerance)[0]
    return float(np.clip(1 - np.square(distances / (2 * tolerance)), 0, 1).mean())


def _by_fpfh(template: PointCloud, target: PointCloud, scale: float) -> list[Similarity]:
    """RANSAC's pose, if it finds one, on the points whose FPFH features are each other's nearest."""
    source, source_features = template.fpfh
    goal, goal_features = target.fpfh
    distances = cdist(source_features, goal_features)
    partners = distances.argmin(axis=1)
    mutual = distances.argmin(axis=0)[partners] == np.arange(len(source))
    found = ransac(source[mutual], goal[partners[mutual]], tolerance=0.2)
    if found is None:
        return []
    centre = target.centre + target.radius * found.translation
    return [Similarity(found.rotation, centre - scale * found.rotation @ template.centre, scale)]
