"""Ray-traced captures that circle one object in the demo's room, with its exact masks."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ns_splat.demo import furniture
from ns_splat.demo.paints import PALETTE
from ns_splat.demo.room import Room
from ns_splat.demo.tracing import Thing, photograph
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity

_LENS = 420.0, 448, 336


def _light(_points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    return (0.8 + 0.27 * normals @ [0.45, -0.35, 0.82])[:, None]


@dataclass(frozen=True, eq=False)
class Circled:
    """A subject among other things, and the circle on which it is photographed."""

    subject: Thing
    others: list[Thing]
    middle: np.ndarray
    distance: float

    @staticmethod
    def named(name: str) -> Circled:
        """`chair` is an armchair on the floor, and `plant` a pot plant on a table with a patterned cloth."""
        room = [thing for thing in Room.furnished(0).things if _is_by_the_walls(thing)]
        if name == "chair":
            return Circled(Thing(furniture.armchair(PALETTE[0])), room, np.array([0, 0, 0.45]), 2.0)
        table = Thing(furniture.table(np.random.default_rng(1))[:4])
        plant = Thing(furniture.plant(), Similarity(translation=np.array([0, 0, 0.668]), scale=0.5))
        return Circled(plant, [table, *room], np.array([0, 0, 0.93]), 1.2)

    def cameras(self, count: int, elevations: tuple[float, ...] = (12, 35), seed: int = 0) -> list[Camera]:
        """Around the subject at these elevations in degrees, aimed as roughly as by hand."""
        random = np.random.default_rng(seed)
        cameras = []
        for index, turn in enumerate(np.linspace(0, 2 * np.pi, count, endpoint=False) + seed):
            up = np.radians(elevations[index % len(elevations)] + random.normal(0, 2))
            away = np.array([np.cos(turn) * np.cos(up), np.sin(turn) * np.cos(up), np.sin(up)])
            target = self.middle + random.normal(0, 0.03 * self.distance, 3)
            cameras.append(Camera.looking_at(self.middle + self.distance * away, target, (0, 0, 1), *_LENS))
        return cameras

    def photos(self, cameras: list[Camera], alone: bool = False) -> list[Photo]:
        """Of the room, or of the subject `alone` with its exact alpha."""
        things = [self.subject] if alone else [self.subject, *self.others]
        photos = [photograph(f"{index:03d}", things, camera, _light)[0] for index, camera in enumerate(cameras)]
        return photos if alone else [replace(photo, alpha=None) for photo in photos]


def _is_by_the_walls(thing: Thing) -> bool:
    """Whether it is part of the room itself, or stands outside the circle of the cameras."""
    return np.ptp(thing.bounds, axis=0).max() > 5 or np.linalg.norm(thing.world_from_thing.translation) > 2.25
