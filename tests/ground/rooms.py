"""A room papered with random rectangles: ray-traced photos of it, and a splat that is laid on its walls."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from ns_splat.align.gauss_newton import Pivot
from ns_splat.align.score import errors
from ns_splat.demo.tracing import Solid, Thing, photograph
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Points
from ns_splat.scene.similarity import Similarity
from tests import scenes

HALF = np.array([2.5, 2.0, 1.25])
WIDTH, HEIGHT, TEXELS = 208, 156, 128
DISTANCE = 2.5


@functools.cache
def paper(seed):
    random = np.random.default_rng(seed)
    walls = np.ones((6, TEXELS, TEXELS, 3)) * random.uniform(0.3, 0.7, (6, 1, 1, 3))
    for wall in walls:
        for size in np.geomspace(36, 4, 170):
            (x, y), (w, h) = random.integers(0, TEXELS, 2), (size * random.uniform(0.5, 1.5, 2)).astype(int)
            wall[y : y + h, x : x + w] = random.uniform(0, 0.6) + random.uniform(0, 0.4, 3)
    return walls


@dataclass(frozen=True)
class Room:
    seed: int = 0
    symmetric: bool = False
    """Whether half a turn about z leaves it as it is."""

    def colours(self, points):
        if self.symmetric:
            points = np.where(points[:, :1] < 0, points * [-1, -1, 1], points)
        shares, rows = points / HALF, np.arange(len(points))
        axes = np.abs(shares).argmax(axis=1)
        u, v = (((shares[rows, (axes + k) % 3] + 1) / 2 * TEXELS).astype(int).clip(0, TEXELS - 1) for k in (1, 2))
        return paper(self.seed)[2 * axes + (shares[rows, axes] > 0), u, v]

    def walls(self, dusk=False):
        return Solid(
            "box", (0, 0, 0), HALF, lambda at: self.colours(at) ** 1.3 * [0.9, 0.7, 0.8] if dusk else self.colours(at)
        )

    def hits(self, camera, pixels):
        rays = camera.rays(pixels) @ camera.camera_from_world.rotation
        return camera.centre + rays * self.walls().distances(camera.centre, rays.T)[:, None]

    @functools.cache  # noqa: B019
    def photo(self, name, eye, degrees, dusk=False):
        ahead = [np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), -0.1]
        camera = Camera.looking_at(eye, np.add(eye, ahead), [0, 0, 1], 170.0, WIDTH, HEIGHT)
        return photograph(name, [Thing([self.walls(dusk)])], camera)[0]

    def views(self):
        turns = range(0, 360, 45)
        return [
            self.photo(f"{d}.png", (-0.6 * np.cos(np.radians(d)), -0.6 * np.sin(np.radians(d)), 0), d) for d in turns
        ]

    def walk(self, degrees, count=4, stride=0.35):
        """Photos at dusk that face about that way."""
        across = np.array([-np.sin(np.radians(degrees)), np.cos(np.radians(degrees)), 0])
        steps = np.arange(count) - (count - 1) / 2
        eyes = [stride * (step * across + [0.4 * (i % 2), 0, 0.5 * (i % 3 - 1)]) for i, step in enumerate(steps)]
        return [self.photo(f"{i} é.png", tuple(eyes[i]), degrees - 6 * steps[i], True) for i in range(count)]

    def points(self, photos, count=150):
        pixels = np.random.default_rng(0).uniform(0, [WIDTH, HEIGHT], (count, 2))
        positions = np.vstack([self.hits(photo.camera, pixels) for photo in photos])
        return Points(positions, (255 * self.colours(positions)).astype(np.uint8))

    def splat(self, gap=0.045):
        means, scales = [], []
        for axis in range(3):
            for side in (-1, 1):
                ranges = [[side * h] if k == axis else np.arange(-h + gap / 2, h, gap) for k, h in enumerate(HALF)]
                means.append(np.stack(np.meshgrid(*ranges), axis=-1).reshape(-1, 3))
                scales.append(gap * np.where(np.arange(3) == axis, 0.05, 0.5) + 0 * means[-1])
        means = np.vstack(means)
        return scenes.laid(means, np.vstack(scales), self.colours(means), 0.5)

    def write(self, folder, photos, world_from_source):
        return scenes.write_capture(folder, *scenes.moved(photos, self.points(photos), world_from_source.inverse()))


def any_frame(seed):
    random = np.random.default_rng(seed)
    return Similarity(Rotation.random(random_state=seed).as_matrix(), 5 * random.normal(size=3), random.uniform(0.3, 3))


def moved_by(step):
    """A Sim(3) update about the room's middle."""
    return Pivot(np.zeros(3), DISTANCE).update(step)


def with_passer_by(photo):
    rgb = photo.rgb.copy()
    rgb[20:, 40:150] = [200, 40, 160]
    return replace(photo, rgb=rgb)


def miss(found, true, true_scale=1.0):
    """Degrees, and the position error at the room's middle as a share of the distance to its walls."""
    figures = errors(
        found, true, true.inverse().apply(np.eye(3) * 0.3 * true_scale), DISTANCE * true_scale / true.scale
    )
    return np.array([figures["rre"], figures["position"]])


def is_accurate(found, true):
    """The splat itself is up to 2% off: of Gaussians that overlap in a plane, the nearer always covers the farther."""
    return found is not None and bool((miss(found, true) < [1.5, 0.03]).all())
