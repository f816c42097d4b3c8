"""A generated place: boxes on a patterned floor. Every splat of it has Gaussians of its own."""

import json

import numpy as np
from scipy.spatial.transform import Rotation

from ns_graphreg.parts import Part
from ns_splat.files.captures import write_capture
from ns_splat.files.splats import write_splat
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from tests import scenes

SPACING = 0.05


def splat(low, high, seed, place=0, symmetric=False, gain=1.0):
    """The part of `place` between two values of x, which runs from -3 to 3. A symmetric one survives a half turn."""
    random, layout = np.random.default_rng(seed), np.random.default_rng(place)
    faces = [(np.array([0, 0, 0.0]), np.array([3, 2, 0.0]), np.array([0.5, 0.45, 0.4]))]
    for x, y in [(x, y) for x in (-2.2, -0.9, 0.2, 1.0, 2.2) for y in (-1.1, 0.9)]:
        half, colour = layout.uniform(0.15, 0.3, 3), layout.uniform(0.1, 0.9, 3)
        centre = np.array([x, y, half[2]]) + np.append(layout.uniform(-0.3, 0.3, 2), 0)
        for axis, side in ((0, -1), (0, 1), (1, -1), (1, 1), (2, 1)):
            faces.append((centre + side * half * np.eye(3)[axis], half * (1 - np.eye(3)[axis]), colour))
    rows = []
    for centre, half, colour in faces:
        steps = [np.arange(-h + SPACING / 2, h, SPACING) if h else [0.0] for h in half]
        grid = np.stack(np.meshgrid(*steps), axis=-1).reshape(-1, 3)
        points = centre + grid + random.uniform(-0.3, 0.3, grid.shape) * SPACING * (half > 0)
        scales = np.where(half > 0, 0.65 * SPACING, 0.05 * SPACING)
        rows.append(np.hstack([points, np.tile([*scales, *colour], (len(points), 1))]))
    table = np.vstack(rows)
    waves, phases = layout.normal(size=(24, 3)) * 8, layout.uniform(0, 7, 24)
    table[:, 6:] *= 0.8 + 0.3 * np.tanh(np.sin(table[:, :3] @ waves.T + phases).sum(axis=1, keepdims=True) / 3)
    if symmetric:
        table = table[table[:, 0] > 0]
        table = np.vstack([table, table * [-1, -1, 1, 1, 1, 1, 1, 1, 1]])
    table = table[(table[:, 0] > low) & (table[:, 0] < high)].astype(np.float32)
    return scenes.laid(table[:, :3], table[:, 3:6], gain * table[:, 6:])


def frame(seed, scale=None, shift=3.0):
    """A random `world_from_part`."""
    random = np.random.default_rng(seed)
    scale = scale or float(np.exp(random.uniform(-2.3, 2.3)))
    return Similarity(Rotation.random(random_state=seed).as_matrix(), shift * random.normal(size=3), scale)


def part(low, high, seed, world_from_part=None, photos=8, device="cpu", **options):
    """With photos of the whole place from around it, of which the first is held out."""
    gaussians, middle = splat(low, high, seed, **options).to(device), np.array([(low + high) / 2, 0, 0])
    whole = splat(-3, 3, seed, **options).to(device)
    part_from_world, shots = (world_from_part or Similarity()).inverse(), []
    for index, angle in enumerate(seed + np.linspace(0, 2 * np.pi, photos, endpoint=False)):
        eye = middle + np.array([2.4 * np.cos(angle), 2.4 * np.sin(angle), 3.2])
        camera = Camera.looking_at(eye, middle, [0, 0, 1], 260.0, 320, 240)
        shots.append(Photo(f"{index}.png", camera.transformed(part_from_world), as_bytes(render(whole, camera).image)))
    return Part(gaussians.transformed(part_from_world), shots[1:], shots[:1])


def write_run(folder, part):
    """What a finished run holds that another method reads."""
    write_capture(folder / "capture", part.photos, part.held_out)
    write_splat(part.gaussians, folder / "splat.ply")
    (folder / "report.json").write_text(json.dumps({"capture": str(folder / "capture"), "holdout": 8}))
    return folder
