"""A small capture from the demo's ray tracer, and what the other generated scenes share."""

import functools
import json
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from ns_splat.demo.tracing import Solid, Thing, photograph
from ns_splat.scene import harmonics
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Points
from ns_splat.training import scoring
from ns_splat.training.course import Course, Stage
from ns_splat.training.recipe import FROM_SEEDS
from ns_splat.training.seeding import seed_gaussians
from ns_splat.training.targets import Targets

WIDTH, HEIGHT = 72, 56
BALLS = [((0.0, 0.0, 0.5), 0.5), ((0.9, 0.4, 0.3), 0.3), ((-0.6, 0.7, 0.25), 0.25)]


def floor_of(paint):
    return Thing([Solid("box", (0, 0, -1), (100, 100, 1), paint)])


def captured(things, cameras, samples, pick):
    """Photos, and the surface points behind the rays that `pick` chooses from each one's labels."""
    photos, positions, colours = [], [], []
    for index, camera in enumerate(cameras):
        photo, sight = photograph(f"{index:02d}.png", things, camera, samples=samples)
        picked = pick(sight.labels)
        photos.append(photo)
        positions.append(sight.points[picked])
        colours.append((255 * sight.colours[picked]).astype("u1"))
    return tuple(photos), Points(np.vstack(positions), np.vstack(colours))


@functools.cache
def generated(seed=0, count=17, floor=True):
    """Photos from around the scene, and points on its surfaces. Without the floor, the photos are transparent."""
    random, waves = np.random.default_rng(seed), np.random.default_rng(seed).normal(size=(3, 3, 3)) * 3

    def paint(points):
        return 0.45 + 0.13 * np.sin(np.einsum("ni,cji->ncj", points, waves)).sum(axis=-1)

    things = [Thing([Solid("ball", *ball, paint) for ball in BALLS])] + [floor_of(paint)] * floor
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    eyes = [[2 * np.cos(angle), 2 * np.sin(angle), 2.4 + 0.3 * (index % 3)] for index, angle in enumerate(angles)]
    cameras = [Camera.looking_at(eye, [0, 0, 0.2], [0, 0, 1], 80.0, WIDTH, HEIGHT) for eye in eyes]
    return captured(things, cameras, 3, lambda labels: random.choice(np.flatnonzero(labels), 25))


def laid(means, scales, colours, logit_opacity=3.0):
    """A splat that needs no training: Gaussians along the axes, in plain colours."""
    ones, sh = np.ones(len(means)), ((colours - 0.5) / harmonics.DC)[..., None]
    arrays = means, np.log(scales), ones[:, None] * [1, 0, 0, 0], logit_opacity * ones, sh
    return Gaussians(*(array.astype(np.float32) for array in arrays))


def moved(photos, points, target_from_source):
    photos = [replace(photo, camera=photo.camera.transformed(target_from_source)) for photo in photos]
    return photos, replace(points, positions=target_from_source.apply(points.positions))


def split(photos):
    return [photo for index, photo in enumerate(photos) if index % 8], list(photos[::8])


def course_for(photos, points, device="cpu", steps=250, budget=1200, seed=0):
    gaussians = seed_gaussians(points, photos, budget // 2, seed).to(device)
    return Course(gaussians, Targets(photos, torch.device(device), seed), [Stage("train", FROM_SEEDS)], steps, budget)


def psnr(gaussians, photos, name="psnr"):
    return scoring.means(scoring.figures(gaussians, photos))[name]


def write_capture(folder, photos, points):
    """As `transforms.json`, whose cameras have OpenGL axes."""
    (folder / "images").mkdir(parents=True)
    frames = []
    for photo in photos:
        Image.fromarray(photo.rgb).save(folder / "images" / photo.name)
        camera = photo.camera
        matrix = camera.camera_from_world.inverse().matrix @ np.diag([1, -1, -1, 1])
        intrinsics = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy}
        size = {"w": camera.width, "h": camera.height}
        frames.append({"file_path": f"images/{photo.name}", "transform_matrix": matrix.tolist(), **intrinsics, **size})
    content = {"frames": frames}
    if points is not None:
        content["ply_file_path"] = "points.ply"
        names = [f"double {axis}" for axis in "xyz"] + [f"uchar {colour}" for colour in ("red", "green", "blue")]
        header = ["ply", "format ascii 1.0", f"element vertex {len(points.rgb)}"]
        header += [f"property {name}" for name in names] + ["end_header"]
        rows = np.hstack([points.positions, points.rgb])
        np.savetxt(folder / "points.ply", rows, "%.17g", header="\n".join(header), comments="")
    (folder / "transforms.json").write_text(json.dumps(content))
    return folder
