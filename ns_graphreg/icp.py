"""ICP on the Gaussians' centres."""

from __future__ import annotations

import numpy as np

from ns_graphreg.parts import Part
from ns_splat.scene.extent import sample
from ns_splat.scene.similarity import Similarity

_MOVING = 4_000
_ITERATIONS = 15
_MAX_GROWTH = 1.25  # With a free scale, ICP can lower its error by shrinking a splat to a point.


def icp(fixed: Part, moving: Part, fixed_from_moving: Similarity, reach: float, rigid: bool) -> Similarity:
    """Pairs centres that are at most `reach` apart, in the fixed part's units."""
    from open3d import geometry, pipelines, utility

    target = fixed.centres
    local = Similarity(scale=1 / reach) @ Similarity(translation=-target.mean(axis=0))
    clouds = [(local @ fixed_from_moving).apply(sample(moving.centres, _MOVING)), local.apply(target)]
    registration = pipelines.registration
    found = registration.registration_icp(
        *(geometry.PointCloud(utility.Vector3dVector(points)) for points in clouds),
        1.0,
        estimation_method=registration.TransformationEstimationPointToPoint(with_scaling=not rigid),
        criteria=registration.ICPConvergenceCriteria(max_iteration=_ITERATIONS),
    ).transformation
    if not 1 / _MAX_GROWTH < np.cbrt(np.linalg.det(found)) < _MAX_GROWTH:
        return fixed_from_moving
    change = Similarity.from_matrix(found)
    change = Similarity(change.rotation, change.translation) if rigid else change
    return local.inverse() @ change @ local @ fixed_from_moving
