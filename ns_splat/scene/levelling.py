"""Finding a splat's ground, and standing the splat on it."""

import numpy as np
from numpy.typing import NDArray

from ns_splat.errors import InputError
from ns_splat.scene.blocks import blocks
from ns_splat.scene.extent import bounding_sphere, sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity

Vector = NDArray[np.float64]

_TRIALS = 4096
_THICKNESS = 0.01
"""How near to a plane counts as on it, in radii of the splat."""
_MIN_COSINE = 3**-0.5 - 1e-3
"""Of the angle between the ground's normal and the rough up. Every direction is that near to one of the six axes."""
_MAX_BELOW = 0.15
"""The share of the surface that may lie under the ground."""
_MIN_PROMINENCE = 0.03
"""The share of the surface that the clearest plane must hold, beyond that of a slice beside it."""
_SQUARE = np.radians(3)
"""A faint ground is believed only if it is this near to square or parallel with the clearest plane, such as a wall."""


def ground_plane(gaussians: Gaussians[np.ndarray], rough_up: Vector) -> tuple[Vector, Vector]:
    """A world point on the ground, and its upward normal.

    The ground is the clearest plane that has little under it. Shape alone does not tell a floor from a wall, so it
    must also face within 55 degrees of `rough_up`. Raises InputError if there is no such plane.
    """
    some = gaussians.map(sample)
    centre, radius = bounding_sphere(some.means)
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
    normals *= np.copysign(1, normals @ rough_up)[:, None]
    prominence, below = np.empty((2, len(normals)))
    for rows in blocks(len(normals), 8):
        heights = normals[rows] @ points.T - (anchors[rows] * normals[rows]).sum(axis=1, keepdims=True)
        on_plane, around = ((np.abs(heights) < width) @ weights for width in (_THICKNESS, 4 * _THICKNESS))
        prominence[rows] = on_plane - around / 4  # Zero for a mere slice through other things.
        below[rows] = (heights < -4 * _THICKNESS) @ weights
    clearest = prominence.argmax()
    if prominence[clearest] < _MIN_PROMINENCE:
        raise InputError("it has no plane to level it by")
    cosines = np.abs(normals @ normals[clearest])
    square = (cosines < np.sin(_SQUARE)) | (cosines > np.cos(_SQUARE))
    credible = prominence > prominence[clearest] * np.where(square, 0.1, 0.5)
    scores = prominence * (credible & (normals @ rough_up > _MIN_COSINE) & (below < _MAX_BELOW))
    if scores.max() <= 0:
        normal = normals[clearest] * (1 if below[clearest] < _MAX_BELOW else -1)
        axis = np.abs(normal).argmax()
        name = f"{'-' * int(normal[axis] < 0)}{'xyz'[axis]}"
        raise InputError(f"no ground faces that way up. If its clearest plane is the ground, give --rough-up {name}")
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
