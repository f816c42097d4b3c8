"""Where to look at a splat from: the first view of the viewer, of a page and of a render."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

from ns_splat.progress import working
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import lift, render
from ns_splat.scene.subsample import subsampled
from ns_splat.scene.viewing import evenly_spaced

Vector = NDArray[np.float64]

_FOV = math.radians(50)
_STEEPEST = math.radians(88)  # A view straight along `up` has no way to be upright.
_CORE = 0.8  # The share of the Gaussians that is surely not sky.
_REACH = 3.0  # What lies beyond this many radii of that core is sky, or a stray.
_FRAMED = 0.995  # The share of the subject that a view of all of it must hold.
_MARGIN = 1.08
_DISTANCES = (1, 2, 3, 4.5)  # of the views from inside, in radii of the inner half of the Gaussians
_HEADINGS = np.linspace(0, 2 * np.pi, 6, endpoint=False)
_ELEVATIONS = (0.15, 0.4)  # radians
_VEIL = 0.002  # A Gaussian that fills more of the picture is in the way, as a wall is from outside.
_COARSE = 50  # In a splat of few Gaussians, it must also fill this many times an even share.
_WHOLE_BONUS = 2.0  # A view from inside must show this many times more than one of the whole subject.
_PROBE = (160, 120)  # pixels
_PROBED = 100_000  # Gaussians


@dataclass(frozen=True, eq=False)
class Viewpoint:
    """An upright view for a picture of any shape, and the point that it orbits. All is in the world."""

    eye: Vector
    pivot: Vector
    up: Vector
    fov: float = _FOV
    """The angle across the picture's shorter side, in radians."""
    widest: float = math.radians(179)
    """The most that the longer side may span. A long picture then shows less, and not what no photo has seen."""

    @property
    def offset(self) -> Vector:
        """From the eye to the pivot."""
        return self.pivot - self.eye

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.offset))

    def camera(self, width: int, height: int) -> Camera:
        focal = max(min(width, height) / math.tan(self.fov / 2), max(width, height) / math.tan(self.widest / 2)) / 2
        return Camera.looking_at(self.eye, self.pivot, self.up, focal, width, height)

    def orbited(self, angle: float) -> Viewpoint:
        """Turned by `angle` radians about the vertical through the pivot."""
        return replace(self, eye=self.pivot + Rotation.from_rotvec(angle * self.up).apply(self.eye - self.pivot))


def is_subject(means: np.ndarray) -> NDArray[np.bool_]:
    """Which Gaussians are not sky or strays, which lie far from the rest."""
    some = sample(means)
    centre = np.median(some, axis=0)
    radius = np.quantile(np.linalg.norm(some - centre, axis=1), _CORE)
    return np.linalg.norm(means - centre, axis=1) <= (_REACH * radius or np.inf)


def subject_points(gaussians: Gaussians[Tensor]) -> Vector:
    """A sample (n, 3) of the subject's positions in the world."""
    means = sample(gaussians.means).numpy(force=True)
    return means[is_subject(means)] + gaussians.origin


def viewpoint_of(camera: Camera, points: Vector, up: Vector) -> Viewpoint:
    """A photo's view without its roll. It orbits at the depth of the points in the middle of the picture."""
    middle = camera.zoomed(3).sees(points)
    distances = np.linalg.norm((points[middle] if middle.any() else points) - camera.centre, axis=1)
    distance = float(np.quantile(distances, [0.15, 0.85]).mean())  # The median would lie on an object's front or back.
    _, down, forward = camera.camera_from_world.rotation
    rise = float(forward @ up)
    # A photo that looks nearly straight down is headed where its top points.
    heading = forward + rise * down if abs(rise) > 0.9 else forward
    heading = heading - (heading @ up) * up
    pitch = np.clip(np.arcsin(np.clip(rise, -1, 1)), -_STEEPEST, _STEEPEST)
    ahead = np.cos(pitch) * heading / np.linalg.norm(heading) + np.sin(pitch) * up
    fov, widest = sorted(2 * math.atan(span / 2) for span in (camera.width / camera.fx, camera.height / camera.fy))
    return Viewpoint(camera.centre, camera.centre + (distance or 1.0) * ahead, up, fov, widest)


def fullest_view(cameras: Sequence[Camera], points: Vector) -> Camera:
    """The camera that has the most of the points in its picture."""
    return max(evenly_spaced(cameras, 64), key=lambda camera: np.count_nonzero(camera.sees(points)))


def first_view(gaussians: Gaussians[Tensor], up: Vector, cameras: Sequence[Camera] = ()) -> Viewpoint:
    """The view of the photo that shows the most of the subject, or without photos an `overview`."""
    if not cameras:
        return overview(gaussians, up)
    points = subject_points(gaussians)
    return viewpoint_of(fullest_view(cameras, points), points, up)


@working("Choosing the first view")
def overview(gaussians: Gaussians[Tensor], up: Vector) -> Viewpoint:
    """A view that holds all of an object however it is orbited, or one from inside a room."""
    probe = Probe(gaussians)
    points = sample(subject_points(probe.gaussians), 5000)
    size = float(probe.gaussians.log_scales.amax(dim=1).median().exp())
    centre = np.median(points, axis=0)
    radius = float(np.median(np.linalg.norm(points - centre, axis=1))) or size
    axes = np.vstack([level_axes(up), up])
    middle = np.quantile((points - centre) @ axes.T, [1 - _FRAMED, _FRAMED], axis=0).mean(axis=0) @ axes + centre

    def merit(viewpoint: Viewpoint) -> float:
        return probe.detail(viewpoint) * float(viewpoint.camera(*_PROBE).sees(points).mean()) ** 2

    merits: dict[Viewpoint, float] = {}
    for elevation in _ELEVATIONS:
        ways = [direction(up, heading, elevation) for heading in _HEADINGS]
        distance = _MARGIN * max(_distance_to_hold(points - middle, way, up) for way in ways) + 3 * size
        for way in ways:
            whole = Viewpoint(middle + distance * way, middle, up)
            merits[whole] = _WHOLE_BONUS * probe.isolation(whole) * merit(whole)
        for way, radii in itertools.product(ways, _DISTANCES):
            inside = Viewpoint(centre + radii * radius * way, centre, up)
            merits[inside] = merit(inside)
    return max(merits, key=merits.__getitem__)


class Probe:
    """Judges views of a splat by small renders of a subsample of its subject."""

    def __init__(self, gaussians: Gaussians[Tensor]) -> None:
        some = subsampled(gaussians.map(Tensor.detach), _PROBED)
        self.gaussians = some[torch.from_numpy(is_subject(some.means.numpy(force=True))).to(some.means.device)]

    def detail(self, viewpoint: Viewpoint) -> float:
        """Grows with the number of Gaussians that the view resolves, and falls where large ones veil it."""
        pixels = self.gaussians.means.new_ones(*_PROBE[::-1], 1)
        shares = lift(self.gaussians, viewpoint.camera(*_PROBE), pixels) / pixels.numel()
        clear = 1 - float(shares[shares > max(_VEIL, _COARSE / len(shares))].sum())
        return float(torch.sum(shares**0.25)) * clear**2

    def isolation(self, viewpoint: Viewpoint) -> float:
        """Near 1 for an object with nothing around it, and near 0 for a place, which fills the picture's edges."""
        alpha = render(self.gaussians, viewpoint.camera(*_PROBE)).alpha
        edges = torch.cat([alpha[0], alpha[-1], alpha[:, 0], alpha[:, -1]])
        return (1 - float(edges.mean())) ** 4


def level_axes(up: Vector) -> Vector:
    """Two unit vectors (2, 3) that form a right-handed frame with `up`."""
    first = np.linalg.svd(up[None])[2][1]
    return np.stack([first, np.cross(up, first)])


def direction(up: Vector, heading: float, elevation: float) -> Vector:
    """The unit vector at these angles, in radians, from the first of `level_axes` and from the horizon."""
    return np.cos(elevation) * np.array([np.cos(heading), np.sin(heading)]) @ level_axes(up) + np.sin(elevation) * up


def _distance_to_hold(offsets: Vector, outwards: Vector, up: Vector) -> float:
    """How far along `outwards` a camera must stand from the pivot for a square picture to hold the points."""
    x, y, z = Camera.looking_at(np.zeros(3), -outwards, up, 1.0, 1, 1).camera_from_world.apply(offsets).T
    return float(np.quantile(np.maximum(np.abs(x), np.abs(y)) / math.tan(_FOV / 2) - z, _FRAMED))
