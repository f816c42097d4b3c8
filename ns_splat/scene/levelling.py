"""Standing a splat on its ground. Up is the viewer's: see `upright`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ns_splat.errors import InputError
from ns_splat.scene import upright
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere, sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.upright import Surfaces, Vector

_FLATNESS = 0.15  # in radians: how nearly a patch of the ground faces up
_THICKNESS = 0.01  # of the ground, in radii of the splat
_MAX_BELOW = 0.15  # The share of the surfaces that may lie under the ground.
_MIN_GROUND = 0.005  # The share of the surfaces that makes a ground.
_CLEAR_GROUND = 0.1  # The share that makes a clear one.
_CLEARER = 4  # A plane with this many times the share of another is much clearer.
_CONE = 3**-0.5 - 1e-3  # A cosine. Every direction is this near to one of the six axes.


def levelled_from_source(
    gaussians: Gaussians[np.ndarray], up: Vector, rough_up: Vector | None = None, cameras: Sequence[Camera] = ()
) -> Similarity:
    """The smallest turn about the ground's middle that makes it face `up`, and the shift that puts it at height 0.

    The splat's own up comes from `rough_up`, or else from its photos, or else from its shape. Raises InputError if
    that leaves it in doubt.
    """
    from scipy.spatial.transform import Rotation

    surfaces = Surfaces.of(gaussians)
    by_photos = upright.up_of(gaussians, cameras) if upright.up_of_cameras(cameras) is not None else None
    if by_photos is not None and (rough_up is None or by_photos @ rough_up > _CONE):
        own_up = by_photos
    else:
        own_up = _up_of_shape(surfaces, up, rough_up)
    anchor = _ground_point(surfaces, own_up)
    rotation = Rotation.align_vectors([up], [own_up])[0].as_matrix()
    return Similarity(rotation, anchor - (anchor @ up) * up - rotation @ anchor)


def _up_of_shape(surfaces: Surfaces, usual_up: Vector, rough_up: Vector | None) -> Vector:
    guess = upright.guess_up(surfaces, usual_up)
    if not any(map(surfaces.is_structured, guess.ups)):
        raise InputError("it has no walls or ground to level it by; turn it with --rotate")
    if rough_up is None and (not guess.sure or _has_clearer_ground(surfaces, guess.ups)):
        raise InputError(
            "it has no photos, and its shape does not tell the ground from a wall. Give --rough-up with the axis"
            " that is nearest to up; ns-splat view --up AXIS shows whether an axis is right"
        )
    if rough_up is None:
        return guess.ups[0]
    # A lone plane fixes one axis and leaves the other two arbitrary. So an axis that has a floor is preferred.
    floors = surfaces.along(np.array(guess.ups), _FLATNESS)[0].sum(axis=1)
    cosines = np.array(guess.ups) @ rough_up
    lone_plane = (floors > 0.9 * floors.sum() / 2) & (cosines > _CONE)
    return guess.ups[int(np.argmax(cosines + lone_plane))]


@dataclass(frozen=True)
class _Floor:
    height: float
    share: float
    """Of all the surfaces."""


def _largest_floor(surfaces: Surfaces, up: Vector, max_below: float) -> _Floor:
    """Among the floors with at most that share of the surfaces beneath them."""
    heights = surfaces.places @ up
    floors = surfaces.along(up, _FLATNESS)[0]
    thickness = _THICKNESS * bounding_sphere(surfaces.places)[1]
    levels = sample(np.sort(heights[heights <= np.quantile(heights, max_below) + thickness]), 500)
    on_level = floors * (np.abs(heights - levels[:, None]) < thickness)
    weights = on_level[on_level.sum(axis=1).argmax()] + np.finfo(np.float64).tiny
    return _Floor(float(np.average(heights, weights=weights)), float(weights.sum()))


def _has_clearer_ground(surfaces: Surfaces, ups: list[Vector]) -> bool:
    """Whether another direction than the first has a much larger plane with little beneath it, as a façade is."""
    first, *others = (_largest_floor(surfaces, up, _MAX_BELOW).share for up in ups)
    return max(others) > max(_CLEAR_GROUND, _CLEARER * first)


def _ground_point(surfaces: Surfaces, up: Vector) -> Vector:
    """Under the splat's middle: on the ground, or else on a table, or else at the foot of the walls."""
    ground = _largest_floor(surfaces, up, _MAX_BELOW)
    table = _largest_floor(surfaces, up, 0.5)
    if table.share > max(_CLEAR_GROUND, _CLEARER * ground.share):
        ground = table
    height = ground.height if ground.share > _MIN_GROUND else np.quantile(surfaces.places @ up, 0.01)
    centre = bounding_sphere(surfaces.places)[0]
    return centre + (height - centre @ up) * up
