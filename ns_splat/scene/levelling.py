"""Finding a splat's ground, and standing the splat on it."""

import numpy as np
from numpy.typing import NDArray

from ns_splat.errors import InputError
from ns_splat.scene.blocks import blocks
from ns_splat.scene.extent import bulk, sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity

Vector = NDArray[np.float64]

_TRIALS = 4096
_THICKNESS = 0.01
"""How near to a plane counts as on it, in radii of the splat."""
_FLOOR_BONUS = 4
"""How many times larger than a floor a wall or a ceiling must be to be taken for the ground."""


def ground_plane(gaussians: Gaussians[np.ndarray], rough_up: Vector) -> tuple[Vector, Vector]:
    """A world point on the ground, and its normal on the side where more of the splat is.

    The ground is the plane that the most surface lies on. Shape alone does not tell a floor from a wall, so planes
    that face within 45 degrees of `rough_up` are preferred.
    """
    some = gaussians.map(sample)
    centre, radius = bulk(some.means)
    points = (some.means - centre) / radius
    # By area, since a plain floor takes few, large Gaussians; capped, so that no single one decides.
    areas = np.exp(np.sort(some.log_scales.astype(np.float64), axis=1)[:, 1:].sum(axis=1))
    weights = np.minimum(areas, np.quantile(areas, 0.9)) * np.exp(-np.logaddexp(0, -some.logit_opacities))
    weights = weights + np.finfo(np.float64).tiny
    weights /= weights.sum()

    a, b, c = points[np.random.default_rng(0).choice(len(points), (3, _TRIALS), p=weights)]
    normals = np.cross(b - a, c - a)
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    usable = lengths[:, 0] > 0
    if not usable.any():
        raise InputError("it has no plane to level it by")
    anchors, normals = a[usable], normals[usable] / lengths[usable]
    scores = np.empty(len(normals))
    for rows in blocks(len(normals), 8):
        heights = normals[rows] @ points.T - (anchors[rows] * normals[rows]).sum(axis=1, keepdims=True)
        on_plane = np.abs(heights) < _THICKNESS
        normals[rows] *= np.where((np.sign(heights) * ~on_plane) @ weights < 0, -1, 1)[:, None]
        scores[rows] = on_plane @ weights * np.where(normals[rows] @ rough_up > 0.5**0.5, _FLOOR_BONUS, 1)
    anchor, normal = anchors[scores.argmax()], normals[scores.argmax()]
    for _ in range(10):
        near = weights * (np.abs((points - anchor) @ normal) < _THICKNESS)
        anchor = near @ points / near.sum()
        fitted = np.linalg.eigh((points - anchor).T * near @ (points - anchor))[1][:, 0]
        normal = fitted * np.copysign(1, fitted @ normal)
    return anchor * radius + centre + gaussians.origin, normal


def levelled_from_source(gaussians: Gaussians[np.ndarray], up: Vector, rough_up: Vector) -> Similarity:
    """The smallest turn about the ground's middle that makes it face `up`, and the shift that puts it at height 0."""
    from scipy.spatial.transform import Rotation

    anchor, normal = ground_plane(gaussians, rough_up)
    rotation = Rotation.align_vectors([up], [normal])[0].as_matrix()
    return Similarity(rotation, anchor - (anchor @ up) * up - rotation @ anchor)
