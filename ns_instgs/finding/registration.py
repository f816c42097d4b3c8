"""Where one shape may lie on another: FPFH and other first guesses, then ICP on all of them at once."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ns_instgs.finding.shapes import Shape, Vectors
from ns_splat.align.solving import distance_between
from ns_splat.scene.similarity import Similarity

_YAWS, _TURNS = 12, 12
_ON_TEMPLATE = 0.55  # The least share of a target's points that must lie on the template,
_IN_SCENE = 0.5  # and of the template's on any surface of the scene.
_RIVAL, _MOST = 0.8, 12  # Poses that fit this nearly as well as the best are left for the photos to decide.


def poses(template: Shape, target: Shape, scale: float, up: Vectors, scene: KDTree) -> list[Similarity]:
    """Each `target_from_template` that fits, best first: several for a symmetric object. The target may be a part."""

    def placed(rotation: Vectors, anchor: Vectors = template.centre) -> Similarity:
        return Similarity(rotation, target.centre - scale * rotation @ anchor, scale)

    def ranked(guesses: list[Similarity]) -> list[tuple[float, Similarity]]:
        fits = []
        for pose in _icp(guesses, template, target.points[:96]):
            on_template = _share(template.tree, pose.inverse().apply(target.points[:200]), template.tolerance)
            if on_template > _ON_TEMPLATE and (on_scene := in_scene(template, pose, scene)):
                fits.append((on_template * on_scene, pose))
        return sorted(fits, key=lambda fit: -fit[0])

    guesses = [
        placed(target.axes * signs @ template.axes.T) for signs in ([1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1])
    ]
    guesses += [placed(yaw) for yaw in _turns(up, _YAWS)]
    guesses += _by_fpfh(template, target, scale)
    # Where both stand on one floor, a part is that of the template at its own height.
    level = np.abs((template.points - target.centre) @ up) < 2 * np.std(target.points @ up)
    if 0.1 < level.mean() < 0.9:
        guesses += [placed(yaw, template.points[level].mean(axis=0)) for yaw in _turns(up, _YAWS)]
    fits = ranked(guesses)
    if not fits:
        return []
    fits = sorted(fits + ranked([fits[0][1] @ spin for spin in symmetries(template)]), key=lambda fit: -fit[0])
    kept = distinct([pose for fit, pose in fits if fit > _RIVAL * fits[0][0]], template)
    # ICP turns a flat, noisy shape at random, and such copies often stand in a row.
    return [*kept[:_MOST], placed(np.eye(3))]


def symmetries(template: Shape) -> list[Similarity]:
    """The turns about its principal axes that leave the shape about as it is."""
    turns = [turn for axis in template.axes.T for turn in _turns(axis, _TURNS)[1:]]
    spins = [Similarity(turn, template.centre - turn @ template.centre) for turn in turns]
    return [spin for spin in spins if _share(template.tree, spin.apply(template.points[:64]), template.tolerance) > 0.6]


def in_scene(template: Shape, pose: Similarity, scene: KDTree) -> float:
    """How much of the template the pose puts on the scene's surfaces; 0 if that is too little for a copy."""
    share = _share(scene, pose.apply(template.points[:200]), pose.scale * template.tolerance)
    return share if share > _IN_SCENE else 0.0


def distinct(poses: list[Similarity], template: Shape) -> list[Similarity]:
    """Without those that nearly repeat an earlier one."""
    kept: list[Similarity] = []
    for pose in poses:
        apart = (distance_between(pose, other, template.points[:64]) for other in kept)
        if min(apart, default=np.inf) > 0.1 * pose.scale * template.radius:
            kept.append(pose)
    return kept


def _turns(axis: Vectors, count: int) -> list[Vectors]:
    return list(Rotation.from_rotvec(np.outer(np.arange(count) * 2 * np.pi / count, axis)).as_matrix())


def _share(tree: KDTree, points: Vectors, tolerance: float) -> float:
    """Of the points, those near the tree's; less by how far they are."""
    distances = tree.query(points, distance_upper_bound=2 * tolerance)[0]
    return float(np.clip(1 - np.square(distances / (2 * tolerance)), 0, 1).mean())


def _by_fpfh(template: Shape, target: Shape, scale: float) -> list[Similarity]:
    import open3d

    methods = open3d.pipelines.registration
    open3d.utility.random.seed(0)
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        (source, source_features), (goal, goal_features) = template.fpfh, target.fpfh
        checks = [
            methods.CorrespondenceCheckerBasedOnEdgeLength(0.85),
            methods.CorrespondenceCheckerBasedOnDistance(0.2),
        ]
        found = methods.registration_ransac_based_on_feature_matching(
            *(source, goal, source_features, goal_features, True, 0.2),
            checkers=checks,
            criteria=methods.RANSACConvergenceCriteria(2000, 0.99),
        )
    if not found.fitness > 0:
        return []
    rotation, shift = found.transformation[:3, :3], target.radius * found.transformation[:3, 3]
    return [Similarity(rotation, target.centre + shift - scale * rotation @ template.centre, scale)]


def _icp(guesses: list[Similarity], template: Shape, points: Vectors) -> list[Similarity]:
    """Point to point, from the target's points to the template, so that a partial target does not pull it aside."""
    if not guesses:
        return []
    scale = guesses[0].scale
    moved = np.stack([guess.inverse().apply(points) for guess in guesses])
    source = points / scale
    for reach in np.geomspace(0.5 * template.radius, 1.5 * template.tolerance, 12):
        distances, nearest = template.tree.query(moved, eps=0.3)
        rotations, shifts = _fitted(source, template.points[nearest], 1 / (1 + np.square(distances / reach)) ** 2)
        moved = source @ rotations.swapaxes(1, 2) + shifts[:, None]
    return [Similarity(*pose, 1 / scale).inverse() for pose in zip(rotations, shifts, strict=True)]


def _fitted(source: Vectors, goals: Vectors, weights: Vectors) -> tuple[Vectors, Vectors]:
    """Kabsch's rotations and shifts from (n, 3) to each of (m, n, 3). On so few points, roma's takes most of ICP."""
    shares = (weights / weights.sum(axis=1, keepdims=True))[:, None]
    start, end = shares @ source, shares @ goals
    left, _, right = np.linalg.svd((shares * (goals - end).swapaxes(1, 2)) @ (source - start))
    left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
    return left @ right, (end - start @ (left @ right).swapaxes(1, 2))[:, 0]
