"""A small ray-traced capture. Nothing in it comes from our rasteriser."""

import functools
import json
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo, Points
from ns_splat.training import scoring
from ns_splat.training.course import Course, Stage
from ns_splat.training.recipe import Recipe
from ns_splat.training.seeding import seed_gaussians
from ns_splat.training.targets import Targets

WIDTH, HEIGHT = 72, 56
BALLS = [((0.0, 0.0, 0.5), 0.5), ((0.9, 0.4, 0.3), 0.3), ((-0.6, 0.7, 0.25), 0.25)]


def trace(camera, seed, floor=True):
    """The surface point behind each pixel, its colour, and whether there is one."""
    x, y = np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
    rays = np.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, np.ones_like(x)], axis=-1)
    rays = rays @ camera.camera_from_world.rotation
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    distance = -camera.centre[2] / rays[..., 2] if floor else np.full(x.shape, np.inf)
    for centre, radius in BALLS:
        along = rays @ (centre - camera.centre)
        room = along**2 - np.sum((centre - camera.centre) ** 2) + radius**2
        distance = np.where(room > 0, np.minimum(distance, along - np.sqrt(np.abs(room))), distance)
    hit = np.isfinite(distance)
    points = camera.centre + rays * np.where(hit, distance, 0)[..., None]
    waves = np.random.default_rng(seed).normal(size=(3, 3, 3)) * 3
    colours = 0.45 + 0.13 * np.sin(np.einsum("hwi,cji->hwcj", points, waves)).sum(axis=-1)
    return points, colours * hit[..., None], hit


@functools.cache
def generated(seed=0, count=17, floor=True):
    """Photos from around the scene, and points on its surfaces. Without the floor, the photos are transparent."""
    random, photos, positions, colours = np.random.default_rng(seed), [], [], []
    for index, angle in enumerate(np.linspace(0, 2 * np.pi, count, endpoint=False)):
        eye = [2 * np.cos(angle), 2 * np.sin(angle), 2.4 + 0.3 * (index % 3)]
        camera = Camera.looking_at(eye, [0, 0, 0.2], [0, 0, 1], 80.0, WIDTH, HEIGHT)
        points, fine, hit = trace(camera.resized(3 * WIDTH, 3 * HEIGHT), seed, floor)
        pixels = (255 * np.dstack([fine, hit]).reshape(HEIGHT, 3, WIDTH, 3, 4).mean(axis=(1, 3))).round().astype("u1")
        photos.append(
            Photo(f"{index:02d}.png", camera, pixels[..., :3].copy(), None if floor else pixels[..., 3].copy())
        )
        picked = random.choice(hit.sum(), 25)
        positions.append(points[hit][picked])
        colours.append((255 * fine[hit][picked]).astype("u1"))
    return tuple(photos), Points(np.vstack(positions), np.vstack(colours))


def moved(photos, points, target_from_source):
    photos = [replace(photo, camera=photo.camera.transformed(target_from_source)) for photo in photos]
    return photos, replace(points, positions=target_from_source.apply(points.positions))


def split(photos):
    return [photo for index, photo in enumerate(photos) if index % 8], list(photos[::8])


def course_for(photos, points, device="cpu", steps=250, budget=1200, seed=0):
    gaussians = seed_gaussians(points, photos, budget // 2, seed).to(device)
    return Course(gaussians, Targets(photos, torch.device(device), seed), [Stage("train", Recipe())], steps, budget)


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
