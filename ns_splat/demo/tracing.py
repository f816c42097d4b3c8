"""A ray tracer for painted boxes, balls and drums. Nothing in its pictures comes from our rasteriser."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity

Paint = Callable[[np.ndarray], np.ndarray]
"""Colours (n, 3) from 0 to 1, for points (n, 3) in a thing's own frame."""

_ROUND_AXES = {"box": 0, "drum": 2, "ball": 3}
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


@dataclass(frozen=True, eq=False)
class Solid:
    """A ball may be an ellipsoid. A drum stands along z."""

    kind: Literal["box", "drum", "ball"]
    centre: ArrayLike
    half: ArrayLike
    """Half its size along each of its axes, or one number for all."""
    paint: Paint
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))

    @property
    def thing_from_unit(self) -> np.ndarray:
        return self.rotation * np.asarray(self.half)

    @cached_property
    def corners(self) -> np.ndarray:
        return _CORNERS @ self.thing_from_unit.T + self.centre

    def distances(self, origin: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """How many of each of the rays (3, ...) lead to its surface, from outside or inside. Infinite for a miss."""
        unit_from_thing = np.linalg.inv(self.thing_from_unit)
        curved = _ROUND_AXES[self.kind]
        origin = unit_from_thing @ (origin - self.centre)
        rays = np.tensordot(unit_from_thing, rays, 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            spans = [(-origin[axis] / rays[axis], 1 / np.abs(rays[axis])) for axis in range(curved, 3)]
            if curved:
                speed = np.square(rays[:curved]).sum(axis=0)
                middle = -np.tensordot(origin[:curved], rays[:curved], 1) / speed
                spans.append((middle, np.sqrt(middle**2 + (1 - origin[:curved] @ origin[:curved]) / speed)))
            # A ray that is parallel to a slab gives NaN, and one of the ends decides nothing.
            enter = reduce(np.fmax, (middle - reach for middle, reach in spans))
            leave = reduce(np.fmin, (middle + reach for middle, reach in spans))
        hit = (enter <= leave) & (leave > 0) & ~np.isnan(spans[-1][1])
        return np.where(hit, np.where(enter > 0, enter, leave), np.inf)

    def normals(self, points: np.ndarray) -> np.ndarray:
        """Outwards, at points (n, 3) of its surface."""
        unit_from_thing = np.linalg.inv(self.thing_from_unit)
        curved = _ROUND_AXES[self.kind]
        unit = unit_from_thing @ (points - self.centre).T
        reach = np.square(unit)
        reach[:curved] = reach[:curved].sum(axis=0)
        normals = unit_from_thing.T @ (unit * (reach == reach.max(axis=0)))
        return (normals / np.linalg.norm(normals, axis=0)).T


@dataclass(frozen=True, eq=False)
class Thing:
    solids: Sequence[Solid]
    world_from_thing: Similarity = field(default_factory=Similarity)
    name: str = ""
    """Only of things that have copies, which share it."""

    @property
    def bounds(self) -> np.ndarray:
        """The lowest and the highest corner of a box that holds it, in its own frame."""
        corners = np.vstack([solid.corners for solid in self.solids])
        return np.stack([corners.min(axis=0), corners.max(axis=0)])


@dataclass(frozen=True, eq=False)
class Sight:
    """What lies behind each pixel, row by row. Colours and labels are zero where nothing does."""

    points: np.ndarray
    colours: np.ndarray
    labels: np.ndarray
    """The thing's position in the list, from 1."""


Light = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Factors for the colours of points (n, 3) of the world, given their outward normals."""


def trace(things: Sequence[Thing], camera: Camera, light: Light | None = None) -> Sight:
    pixels = np.mgrid[: camera.height, : camera.width].reshape(2, -1)[::-1].T + 0.5
    rays = camera.rays(pixels) @ camera.camera_from_world.rotation
    planes = np.ascontiguousarray(rays.T).reshape(3, camera.height, camera.width)
    depths = np.full(planes.shape[1:], np.inf)
    owners = np.full(planes.shape[1:], -1)
    seen = []
    for number, (label, solid, window) in enumerate(_in_view(things, camera)):
        back = things[label - 1].world_from_thing.inverse()
        found = solid.distances(back.apply(camera.centre), np.tensordot(back.matrix[:3, :3], planes[:, *window], 1))
        owners[window][found < depths[window]] = number
        np.minimum(depths[window], found, out=depths[window])
        seen.append((label, solid, window))

    points = camera.centre + rays * np.where(owners < 0, 0, depths).reshape(-1, 1)
    colours = np.zeros_like(points)
    labels = np.zeros(len(points), np.uint8)
    indices = np.arange(len(points)).reshape(owners.shape)
    for number, (label, solid, window) in enumerate(seen):
        rows = indices[window][owners[window] == number]
        pose = things[label - 1].world_from_thing
        met = points[rows]
        local = pose.inverse().apply(met)
        painted = solid.paint(local)
        if light is not None:
            painted = painted * light(met, solid.normals(local) @ pose.rotation.T)
        colours[rows] = painted
        labels[rows] = label
    return Sight(points, colours, labels)


def _in_view(things: Sequence[Thing], camera: Camera) -> Iterator[tuple[int, Solid, tuple[slice, slice]]]:
    """Each solid that may be seen, with its thing's label and the rows and columns that it may cover."""
    size = np.array([camera.width, camera.height])
    for label, thing in enumerate(things, 1):
        for solid in thing.solids:
            pixels, depths = camera.project(thing.world_from_thing.apply(solid.corners))
            scaled = pixels * depths[:, None]
            ahead = size * depths[:, None]
            if (depths <= 0).all() or (scaled < 0).all(axis=0).any() or (scaled > ahead).all(axis=0).any():
                continue
            bounds = [pixels.min(axis=0), pixels.max(axis=0) + 1] if (depths > 0).all() else [0 * size, size]
            (left, top), (right, bottom) = np.clip(bounds, 0, size).astype(int)
            yield label, solid, (slice(top, bottom), slice(left, right))


def photograph(
    name: str, things: Sequence[Thing], camera: Camera, light: Light | None = None, samples: int = 2
) -> tuple[Photo, Sight]:
    """With `samples` by `samples` rays a pixel, and what those met. It is transparent where they met nothing."""
    sight = trace(things, camera.resized(samples * camera.width, samples * camera.height), light)
    fine = np.column_stack([sight.colours.clip(0, 1), sight.labels > 0])
    sums = np.einsum("hywxc->hwc", fine.reshape(camera.height, samples, camera.width, samples, 4))
    rgba = (255 / samples**2 * sums).round().astype(np.uint8)
    return Photo(name, camera, rgba[..., :3].copy(), None if sight.labels.all() else rgba[..., 3].copy()), sight
