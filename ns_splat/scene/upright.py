"""Which way is up, for showing a scene and for levelling it. No method's result depends on it.

Photos give a rough up, as people hold a camera level. The splat makes it exact, as walls stand plumb and floors lie
flat. Without photos, the shape gives three axes, and which of them is up is a guess.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import FAR, bounding_sphere, distances_from, sample
from ns_splat.scene.gaussians import Gaussians

Vector = NDArray[np.float64]

USUAL_UP = np.array([0.0, -1.0, 0.0])
"""COLMAP's, and so that of most splat files."""
_PLACES = 4000
_NEIGHBOURS = 32
_ROLL = 0.05  # in radians: how far from level a photo is usually held
_WIDTHS = np.geomspace(0.25, 0.06, 12)  # in radians: how nearly a surface must be plumb or flat, round by round
_STRUCTURED = 1.8  # Shape is believed where it has this many times the plumb and flat surfaces of a random one.
_NEAR_USUAL = 0.9  # a cosine
_FLAT = 0.6  # A place is at most this high for its width.
_BOTTOM_HEAVY = 0.1  # How far the median lies below the middle, in half heights.


@dataclass(frozen=True, eq=False)
class Surfaces:
    """Small patches of a splat's surfaces."""

    places: Vector
    """(n, 3), in the world."""
    normals: Vector
    """(n, 3), of either sign."""
    weights: Vector
    """(n,), larger for flatter patches. Their sum is 1."""

    @staticmethod
    def of(gaussians: Gaussians[Any]) -> Surfaces:
        from scipy.spatial import KDTree

        some = gaussians.map(lambda array: sample(array, 100_000)).numpy()
        centre, radius = bounding_sphere(some.means)
        solid = some.logit_opacities >= min(0, np.median(some.logit_opacities))
        kept = solid & (distances_from(centre, some.means) <= FAR * radius)
        points = some.means[kept if kept.any() else solid].astype(np.float64)
        places = sample(points, _PLACES)
        around = points[KDTree(points).query(places, range(1, 1 + min(_NEIGHBOURS, len(points))))[1]]
        offsets = around - around.mean(axis=1, keepdims=True)
        variances, axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)
        flatness = (variances[:, 1] - variances[:, 0]) / variances[:, 2].clip(min=np.finfo(np.float64).tiny)
        weights = flatness**2 + 1e-9
        return Surfaces(places + some.origin, axes[:, :, 0], weights / weights.sum())

    def along(self, directions: Vector, width: float) -> tuple[Vector, Vector]:
        """For directions (..., 3) taken as up: each patch's weight (..., n) as a floor, and as a wall."""
        squared_cosines = (directions @ self.normals.T) ** 2
        floors = self.weights * np.exp((squared_cosines - 1) / width**2)
        walls = self.weights * np.exp(-squared_cosines / width**2)
        return floors, walls

    def squareness(self, directions: Vector, width: float = 0.15) -> Vector:
        """How many times more surfaces lie along or square to each direction than with random normals."""
        floors, walls = self.along(directions, width)
        return (floors + walls).sum(axis=-1) / (np.sqrt(np.pi) / 2 * width + width**2 / 2)

    def squared_up(self, up: Vector) -> Vector:
        """The direction near `up` to which most walls are parallel and most floors square."""
        for width in _WIDTHS:
            floors, walls = self.along(up, width)
            misfit = self.normals.T * (walls - floors) @ self.normals
            # A single wall leaves a turn about its normal open. The last term keeps that turn as it is.
            fitted = np.linalg.eigh(misfit - 0.01 * np.outer(up, up))[1][:, 0]
            up = fitted * np.copysign(1, fitted @ up)
        return up

    def is_structured(self, up: Vector) -> bool:
        """Whether there are walls or floors to tell this direction from others, which a statue or a bush lacks."""
        return bool(self.squareness(up) > _STRUCTURED)

    def axes(self) -> Vector:
        """(3, 3): as rows, the three axes that most surfaces are square to."""
        candidates = sample(self.normals, 500)
        squareness = self.squareness(candidates)
        first = self.squared_up(candidates[squareness.argmax()])
        second = self.squared_up(candidates[(squareness * (1 - np.abs(candidates @ first)) ** 4).argmax()])
        return np.linalg.qr(np.column_stack([first, second]), mode="complete")[0].T


def up_of(gaussians: Gaussians[Any], cameras: Sequence[Camera]) -> Vector:
    """The scene's up: by its photos and its shape, or without photos by the likeliest guess from its shape."""
    rough = up_of_cameras(cameras)
    if rough is None:
        return ups_of_shape(gaussians)[0]
    surfaces = Surfaces.of(gaussians)
    up = surfaces.squared_up(rough)
    return up if surfaces.is_structured(up) else rough


def is_surveyed(camera: Camera) -> bool:
    """Whether it was chosen for a splat that had no cameras. The top of its picture then says nothing."""
    from ns_splat.scene.view_selection import FOCAL, HEIGHT, WIDTH  # It imports torch.

    return bool(np.allclose(np.array([camera.fx, camera.cy]) / camera.cx, [2 * FOCAL / WIDTH, HEIGHT / WIDTH]))


def up_of_cameras(cameras: Sequence[Camera]) -> Vector | None:
    """The direction near the photos' tops to which their horizons are square. None if there are no photos."""
    rotations = np.array([camera.camera_from_world.rotation for camera in cameras if not is_surveyed(camera)])
    if len(rotations) == 0:
        return None
    rights, downs, forwards = rotations.transpose(1, 0, 2)
    top = -downs.mean(axis=0)
    agreement = np.linalg.norm(top)
    # The tops of photos that look straight down cancel as the drone turns. Up is then behind them.
    rough = agreement * top - (1 - agreement) ** 2 * forwards.mean(axis=0) - 1e-6 * downs[0]
    up = rough / np.linalg.norm(rough)
    for _ in range(5):
        weights = 1 / (1 + (rights @ up / (4 * _ROLL)) ** 2) ** 2  # Some photos are taken on their side.
        up = np.linalg.solve(rights.T * weights @ rights / len(rights) + _ROLL**2 * np.eye(3), rough)
        up /= np.linalg.norm(up)
    return up


def ups_of_shape(gaussians: Gaussians[Any]) -> list[Vector]:
    """Both ways along the three axes that most surfaces are square to, the likeliest up first."""
    return guess_up(Surfaces.of(gaussians)).ups


@dataclass(frozen=True, eq=False)
class Guess:
    ups: list[Vector]
    """Six directions, the likeliest first."""
    sure: bool
    """Whether the shape speaks clearly for the first. It seldom does for a façade, which looks like a ground."""


def guess_up(surfaces: Surfaces, usual_up: Vector = USUAL_UP) -> Guess:
    """Places are wider than they are high, and most of what they hold is near the ground."""
    axes = surfaces.axes()
    low, middle, high = np.quantile(surfaces.places @ axes.T, [0.02, 0.5, 0.98], axis=0)
    extents = np.maximum(high - low, np.finfo(np.float64).tiny)
    skews = (high + low - 2 * middle) / extents
    order = extents.argsort()
    ups = [axes[index] * np.copysign(1, side * skews[index]) for side in (1, -1) for index in order]
    flat = extents[order[0]] < _FLAT * extents[order[1]]

    def is_bottom_heavy(up: Vector) -> bool:
        return skews @ axes @ up > _BOTTOM_HEAVY

    usual = max(ups, key=lambda up: float(up @ usual_up))
    as_usual = usual @ usual_up > _NEAR_USUAL and (not flat or is_bottom_heavy(usual))
    if as_usual:
        ups.sort(key=lambda up: (-abs(float(up @ usual)), up is not usual))
    return Guess(ups, bool((flat or as_usual) and is_bottom_heavy(ups[0]) and surfaces.is_structured(ups[0])))
