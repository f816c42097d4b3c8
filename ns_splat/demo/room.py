"""A furnished reading room, with z up, and the walks that photograph it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from ns_splat.demo import furniture
from ns_splat.demo.paints import PALETTE, courses, pictured, plain
from ns_splat.demo.tracing import Paint, Solid, Thing, photograph, trace
from ns_splat.scene.camera import Camera
from ns_splat.scene.similarity import Similarity

_HALF = np.array([3.7, 2.7])
_HEIGHT = 3.0
_LENS = 290.0, 384, 256
_KEY = np.array([0.45, -0.35, 0.82])  # Towards the brightest part of the ceiling.


@dataclass(frozen=True, eq=False)
class Room:
    things: list[Thing]
    shadows: Paint
    """The share of the light that reaches each point of the floor."""

    @staticmethod
    def furnished(seed: int) -> Room:
        random = np.random.default_rng(seed)
        standing = _standing(random)
        return Room([*standing, *_shell(random)], _shadows(standing))

    def rgb(self, camera: Camera, dusk: bool = False) -> np.ndarray:
        def light(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
            lit = (0.8 + 0.27 * normals @ _KEY)[:, None] * np.where(points[:, 2:] < 0.01, self.shadows(points), 1)
            return lit * (0.95, 0.76, 0.7) * (0.95 - 0.12 * points[:, 1:2]) if dusk else lit

        return photograph("", self.things, camera, light)[0].rgb


def walk(side: int, count: int) -> list[Camera]:
    """Two thirds of the way around the furniture, by the wall at that side of x, looking in from three heights."""
    cameras = []
    for index, angle in enumerate(np.radians(np.linspace(-118, 118, count))):
        x, y = side * 3.3 * np.cos(angle), side * 2.4 * np.sin(angle)
        cameras.append(_camera((x, y, 1.6 + 0.3 * (index % 3)), (0.25 * x, 0, 0.65)))
    return cameras


def facing_end(side: int, count: int) -> list[Camera]:
    """From the room's middle towards the wall at that side of x. The two sides' cameras see nothing in common."""
    return [
        _camera((side * (0.1 + 0.3 * (index % 2)), y, 1.8 + 0.15 * (index % 3)), (side * _HALF[0], -0.4 * y, 0.45))
        for index, y in enumerate(np.linspace(-1.3, 1.3, count))
    ]


def _camera(eye: tuple[float, float, float], target: tuple[float, float, float]) -> Camera:
    return Camera.looking_at(eye, target, (0, 0, 1), *_LENS)


def _at(x: float, y: float, degrees: float) -> Similarity:
    return Similarity(Rotation.from_euler("z", degrees, degrees=True).as_matrix(), np.array([x, y, 0]))


def _standing(random: np.random.Generator) -> list[Thing]:
    things = [
        Thing(furniture.bookcase(random), _at(0.16 - _HALF[0], -0.5, 0)),
        Thing(furniture.sofa(), _at(0.3, _HALF[1] - 0.4, -90)),
    ]
    for x in (-1.2, 1.2):
        things.append(Thing(furniture.table(random), _at(x, 0, random.uniform(0, 360))))
        for seat, colour in enumerate(random.permutation(PALETTE[[0, 1, 2, 5]])):
            around = _at(x, 0, 45 + 90 * seat + random.uniform(-12, 12)) @ _at(0.85, 0, 180 + random.uniform(-25, 25))
            things.append(Thing(furniture.armchair(colour), around, "armchair"))
    for x, y in ((-3.1, 2.1), (3.1, 2.1), (3.1, -2.1)):
        things.append(Thing(furniture.plant(), _at(x, y, random.uniform(0, 360)), "plant"))
    return things


def _shell(random: np.random.Generator) -> list[Thing]:
    """The floor, the ceiling, and the walls with their paintings."""
    planks = courses(random, (540, 740), (18, 110), (0.84, 0.68, 0.48), (0.66, 0.48, 0.31), (0.42, 0.3, 0.2))
    floor = Solid("box", (0, 0, -0.1), (*_HALF, 0.1), pictured(planks, (0, 1), -_HALF, _HALF))
    things = [Thing([floor, Solid("box", (0, 0, _HEIGHT + 0.1), (*_HALF, 0.1), plain((1.3, 1.28, 1.22)))])]
    bricks = (13, 32), (0.82, 0.5, 0.38), (0.6, 0.32, 0.25), (0.82, 0.76, 0.68)
    tiles = (24, 48), (1.05, 1.02, 0.95), (0.9, 0.87, 0.8), (0.74, 0.71, 0.66)
    walls = [
        (_at(-_HALF[0], 0, 0), tiles, [(1.3, 0.4, 0.55)]),
        (_at(_HALF[0], 0, 180), bricks, [(-0.7, 0.65, 0.45), (0.9, 0.45, 0.6)]),
        (_at(0, _HALF[1], -90), bricks, [(0.3, 0.9, 0.4), (-1.9, 0.35, 0.5)]),
        (_at(0, -_HALF[1], 90), tiles, [(-1.8, 0.5, 0.5), (0, 0.3, 0.45), (1.7, 0.75, 0.55)]),
    ]
    for pose, (piece, *colours), paintings in walls:
        face = pictured(courses(random, (300, 740), piece, *colours), (1, 2), (-_HALF[0], 0), (_HALF[0], _HEIGHT))
        wall = Solid("box", (-0.1, 0, _HEIGHT / 2), (0.1, _HALF[0], _HEIGHT / 2), face)
        things.append(Thing([wall, Solid("box", (0, 0, 0.06), (0.015, _HALF[0], 0.06), plain(PALETTE[3]))], pose))
        things += [Thing(furniture.painting(random, *size), pose @ _at(0, y, 0)) for y, *size in paintings]
    return things


def _shadows(things: list[Thing], lamps: int = 16) -> Paint:
    """Each of a spiral of distant lamps is a camera, and lights the points of the floor where it sees nothing."""
    y, x = np.mgrid[-_HALF[1] : _HALF[1] : 270j, -_HALF[0] : _HALF[0] : 370j]
    floor = np.column_stack([x.ravel(), y.ravel(), 0 * x.ravel()])
    lit = np.zeros(x.size)
    for lamp in range(lamps):
        slant = 0.6 * np.sqrt((lamp + 0.5) / lamps) * np.array([np.cos(2.4 * lamp), np.sin(2.4 * lamp), 0])
        camera = Camera.looking_at(50 * np.add(slant, (0.2, -0.15, 1)), (0, 0, 0), (0, 1, 0), 2500.0, 440, 360)
        columns, rows = camera.project(floor)[0].clip(0, (439, 359)).astype(int).T
        lit += trace(things, camera).labels[rows * camera.width + columns] == 0
    soft = gaussian_filter(lit.reshape(x.shape) / lamps, 2)
    return pictured(0.42 + 0.58 * soft[..., None], (0, 1), -_HALF, _HALF)
