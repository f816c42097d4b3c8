"""Splats of painted objects in any pose on a floor, with their photos and masks. Nothing needs training."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, parameters_of, render, view_of
from ns_splat.scene.similarity import Similarity
from shared_cuda import rasterise
from tests import scenes

CHAIR = [((0, 0, 0), (0.2, 0.2, 0.06)), ((-0.16, 0, 0.2), (0.04, 0.2, 0.16)), ((0.1, 0.16, 0.12), (0.08, 0.04, 0.07))]
BENCH = [(centre, (x, 1.3 * y, z)) for centre, (x, y, z) in CHAIR]
LEGS = [((x, y, -0.105), (0.025, 0.025, 0.045)) for x in (-0.17, 0.17) for y in (-0.17, 0.17)]
CUSHION = [((0.02, -0.08, 0.11), (0.08, 0.08, 0.05))]
CRATE = [((0, 0, 0.1), (0.2, 0.2, 0.17))]


@dataclass(frozen=True)
class Exhibit:
    boxes: list
    """Centres and half sides. One box has the same shape after a quarter turn."""
    pose: Similarity
    paint: tuple = (0.9, 0.4, 0.3)
    pattern: int = 0


def at(x, y, yaw=0.0, tilt=0.0, scale=1.0):
    rotation = Rotation.from_euler("xz", [tilt, yaw], degrees=True).as_matrix()
    return Similarity(rotation, np.array([x, y, 0.35 if tilt else 0.15]), scale)


def _surface(exhibit, random):
    """Points and colours. Each copy has points of its own, as after training."""
    points = []
    for centre, half in exhibit.boxes:
        areas = np.prod(half) / np.array(half)
        count = round(8 * areas.sum() * 1500)
        unit = random.uniform(-1, 1, (count, 3))
        unit[np.arange(count), random.choice(3, count, p=areas / areas.sum())] = random.choice([-1, 1], count)
        points.append(centre + unit * half)
    points = np.vstack(points)
    waves = np.random.default_rng(exhibit.pattern).normal(size=(3, 4)) * 18
    shade = 0.6 + 0.4 * np.tanh(np.sin(points @ waves + 1).sum(axis=1))
    return exhibit.pose.apply(points), shade[:, None] * exhibit.paint, np.full(len(points), 0.016 * exhibit.pose.scale)


def staged(exhibits, folder, unmasked=(), world_from_stage=None, turn=360):
    """Gaussians, the exhibit of each (-1: the floor), and photos from `turn` degrees around. Masks go to `folder`."""
    random = np.random.default_rng(0)
    floor = np.column_stack([np.mgrid[-2:2:0.07, -2:2:0.07].reshape(2, -1).T, np.zeros(58 * 58)])
    parts = [(floor, np.full_like(floor, 0.5), np.full(len(floor), 0.04))]
    parts += [_surface(exhibit, random) for exhibit in exhibits]
    points, colours, sizes = (np.concatenate(each).astype("f4") for each in zip(*parts, strict=True))
    owners = np.repeat(np.arange(-1, len(exhibits)), [len(part[0]) for part in parts])
    gaussians, photos = scenes.laid(points, sizes[:, None].repeat(3, axis=1), colours).to("cpu"), []
    shown = torch.eye(len(exhibits) + 1)[np.where(np.isin(owners, unmasked), 0, owners + 1)]
    for index, angle in enumerate(np.radians(np.linspace(0, turn, 8, endpoint=False))):
        camera = Camera.looking_at([2.4 * np.cos(angle), 2.4 * np.sin(angle), 2.4], [0, 0, 0], [0, 0, 1], 220, 224, 168)
        photos.append(Photo(f"{index}.jpg", camera, as_bytes(render(gaussians, camera).image)))
        labels = rasterise(parameters_of(gaussians), view_of(gaussians, camera), features=shown).image.argmax(dim=2)
        numbers = np.uint8([0, *1 + random.permutation(len(exhibits))])  # They differ from photo to photo.
        Image.fromarray(numbers[labels.numpy()]).save(folder / f"{index}.png")
    if world_from_stage:
        gaussians = gaussians.transformed(world_from_stage)
        photos = [replace(photo, camera=photo.camera.transformed(world_from_stage)) for photo in photos]
    return gaussians, owners, photos
