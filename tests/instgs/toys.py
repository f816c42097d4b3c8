"""Ray-traced toys on a floor: four of one shape in different colours, and one of another shape."""

import functools

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from ns_instgs.finding import Copy, Repeat
from ns_splat.demo.tracing import Solid, Thing, trace
from ns_splat.scene.camera import Camera
from ns_splat.scene.similarity import Similarity
from tests import scenes

WIDTH, HEIGHT = 128, 96
DUCK = [((0, 0, 0), 0.24), ((0.22, 0, 0.22), 0.14), ((-0.24, 0.1, 0.05), 0.11)]
TOWER = [((0, 0, 0.2 * level - 0.12), 0.11) for level in range(5)]
SHAPES = [DUCK] * 4 + [TOWER]
PLACES = [(-0.7, -0.65, 0.3), (0.7, -0.7, 2.0), (0.65, 0.7, 3.5), (-0.7, 0.7, 5.0), (0, 0, 1.0)]
POSES = [Similarity(Rotation.from_euler("z", turn).as_matrix(), np.array([x, y, 0.3])) for x, y, turn in PLACES]
PAINTS = np.array([[0.9, 0.2, 0.2], [0.2, 0.8, 0.3], [0.3, 0.3, 0.9], [0.9, 0.8, 0.2], [0.8, 0.3, 0.8]])


def _toy(shape, pose, colour):
    def paint(points):
        x, y, z = points.T
        return colour * (0.7 + 0.15 * np.sin(22 * x) + 0.15 * np.sin(16 * y + 12 * z))[:, None]

    return Thing([Solid("ball", *ball, paint) for ball in shape], pose)


TOYS = list(map(_toy, SHAPES, POSES, PAINTS))
FLOOR = scenes.floor_of(lambda points: 0.5 + 0.08 * np.sin(points @ [[2, 1, 3], [-1, 3, 2], [0, 0, 0]]))


@functools.cache
def generated():
    """Photos from around the toys, and points on all surfaces."""
    random, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 25, endpoint=False)
    eyes = [[2.2 * np.cos(angle), 2.2 * np.sin(angle), 2.0 + 0.4 * (index % 3)] for index, angle in enumerate(angles)]
    cameras = [Camera.looking_at(eye, [0, 0, 0.1], [0, 0, 1], 135.0, WIDTH, HEIGHT) for eye in eyes]

    def pick(labels):
        return np.concatenate([random.choice(len(labels), 15), random.choice(np.flatnonzero(labels > 1), 35)])

    return scenes.captured([FLOOR, *TOYS], cameras, 2, pick)


def write_masks(folder):
    for photo in generated()[0]:
        Image.fromarray(trace(TOYS, photo.camera).labels.reshape(HEIGHT, WIDTH)).save(folder / photo.name)
    return folder


def known_repeat(gaussians, numbers=range(4), world_from_scene=None, poses=POSES):
    """What a search should find among these toys, wherever the scene was moved to."""
    copies = []
    for number in numbers:
        world_from_toy, claimed = ((world_from_scene or Similarity()) @ each[number] for each in (POSES, poses))
        local = world_from_toy.inverse().apply(gaussians.numpy().means + gaussians.origin)
        inside = (np.linalg.norm(local[:, :2], axis=1) < 0.45) & (local[:, 2] > -0.25)
        copies.append(Copy(torch.from_numpy(np.flatnonzero(inside)).to(gaussians.means.device), claimed))
    return Repeat(copies, "duck")


@functools.cache
def trained():
    """A plain splat of the toys, with its training and held-out photos. Tests must not change it."""
    photos, points = generated()
    train, held_out = scenes.split(photos)
    return scenes.course_for(train, points, steps=500, budget=2500).run(), train, held_out
