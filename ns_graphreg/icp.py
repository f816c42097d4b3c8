"""ICP on the Gaussians' centres."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ns_graphreg.parts import Part
from ns_splat.scene.similarity import Similarity

_FIXED, _MOVING = 40_000, 4_000
_ITERATIONS = 15
_MAX_GROWTH = 1.25  # With a free scale, ICP can lower its error by shrinking a splat to a point.


def icp(fixed: Part, moving: Part, fixed_from_moving: Similarity, reach: float, rigid: bool) -> Similarity:
    """Pairs centres that are at most `reach` apart, in the fixed part's units."""
    from open3d import geometry, pipelines, utility

    target = _centres(fixed, _FIXED)
    local = Similarity(scale=1 / reach) @ Similarity(translation=-target.mean(axis=0))
    clouds = [(local @ fixed_from_moving).apply(_centres(moving, _MOVING)), local.apply(target)]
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


def _centres(part: Part, count: int) -> NDArray[np.float64]:
    return part.known.means[:: 1 + len(part.known) // count].numpy(force=True) + part.known.origin
