"""Training on captures that tempt it to go wrong: many steps, passers-by, a white backdrop and rough cameras."""

from __future__ import annotations

import statistics
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from benchmarks.other_path import OURS, psnr, scored_photos, trained
from benchmarks.other_path_splits import MAX_PIXELS, Split
from benchmarks.running import DATA
from ns_splat.files.captures import load_photos, read_capture, write_capture
from ns_splat.files.splats import read_splat
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training import scoring
from ns_splat.training.defaults import allowance

Case = Literal["steps", "passers", "backdrop", "cameras"]
_WHITE = np.full(3, 255, np.uint8)


def main(
    cases: tuple[Case, ...] = ("steps", "passers", "backdrop", "cameras"),
    scene: str = "courtyard/entry",
    seeds: tuple[int, ...] = (0, 1, 2),
    trainer: Path = OURS,
    runs: Path = Path("outputs/hard-captures"),
) -> None:
    """Prints the held-out PSNR of each case, where two training photos saw the surface.

    Args:
        cases: `steps` varies the number of steps, `passers` pastes a figure into two photos, and `backdrop` trains on
            one object with transparency and on white. `cameras` disturbs the poses of the training photos.
        scene: The capture for all but `backdrop`.
        seeds: The figures are means over these.
        trainer: The `ns-train` command.
        runs: Where the runs are kept. Runs that are there already are not trained again.
    """
    folder = runs.resolve() / scene
    capture = read_capture(DATA / scene)
    assert capture.points is not None
    training, held_out = (load_photos(shots, MAX_PIXELS) for shots in capture.split(8))

    def row(name: str, photos: list[Photo], *flags: object) -> None:
        scored = scored_photos(Split(DATA / scene, held_out), folder)[0]
        write_capture(folder / name / "capture", photos, held_out)
        cloud = np.rec.fromarrays([*capture.points.positions.T, *capture.points.rgb.T], names="x,y,z,red,green,blue")
        PlyData([PlyElement.describe(cloud, "vertex")]).write(folder / name / "capture/points3d.ply")
        splats = (trained(trainer, folder / name / "capture", folder / name, seed, *flags)[0] for seed in seeds)
        print(
            f"{name}: {statistics.mean(psnr(splat, photo) for splat in splats for photo in scored):.2f} dB", flush=True
        )

    if {"steps", "passers", "cameras"} & set(cases):
        row("default", training)
    if "steps" in cases:
        sizes = allowance(torch.device("cpu"))
        cameras = [photo.camera for photo in training]
        default = sizes.steps(cameras, sizes.budget(cameras))
        for steps in (500, 2 * default, 4 * default):
            row(f"{steps}-steps", training, "--max-num-iterations", steps)
    if "passers" in cases:
        row("passers-by", _with_passers(training))
    if "cameras" in cases:
        shaken = _shaken(training, viewing_distance(capture.points.positions, [photo.camera for photo in training]))
        row("rough-cameras-kept", shaken, "--keep-cameras")
        row("rough-cameras", shaken)
    if "backdrop" in cases:
        transparent = _object_photos()
        on_white = [replace(photo, rgb=photo.rgb + (255 - photo.alpha[..., None]), alpha=None) for photo in transparent]
        for name, photos in (("transparent", transparent), ("on-white", on_white)):
            place = runs.resolve() / name
            write_capture(place / "capture", [photo for index, photo in enumerate(photos) if index % 8], photos[::8])
            splats = [trained(trainer, place / "capture", place, seed)[0] for seed in seeds]
            for over, truths, backdrop in (("white", on_white, _WHITE), ("black", transparent, None)):
                scores = [scoring.score(splat, photo, backdrop).psnr for splat in splats for photo in truths[::8]]
                print(f"{name}, over {over}: {statistics.mean(scores):.2f} dB", flush=True)


def _shaken(photos: list[Photo], distance: float) -> list[Photo]:
    """Each camera is turned by 0.3 degrees, and moved by 0.5% of the viewing distance."""
    directions = np.random.default_rng(0).normal(size=(len(photos), 2, 3))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    shaken = []
    for photo, (axis, way) in zip(photos, directions, strict=True):
        error = Similarity(Rotation.from_rotvec(0.3 * axis, degrees=True).as_matrix(), 0.005 * distance * way)
        camera = replace(photo.camera, camera_from_world=error @ photo.camera.camera_from_world)
        shaken.append(replace(photo, camera=camera))
    return shaken


def _with_passers(photos: list[Photo]) -> list[Photo]:
    """An upright oval in one photo and a lying one in another, both cut from a photo of another place."""
    donor = load_photos(read_capture(DATA / "hall/part_a").shots[5:6], MAX_PIXELS)[0].rgb
    photos = list(photos)
    for index, (x, y, across, down) in ((len(photos) // 3, (0.35, 0.68, 0.06, 0.25)), (-3, (0.6, 0.75, 0.17, 0.12))):
        height, width = photos[index].rgb.shape[:2]
        rows, columns = np.mgrid[:height, :width]
        inside = np.hypot((columns / width - x) / across, (rows / height - y) / down) < 1
        pasted = donor[rows % donor.shape[0], columns % donor.shape[1]]
        photos[index] = replace(photos[index], rgb=np.where(inside[..., None], pasted, photos[index].rgb))
    return photos


@torch.no_grad()
def _object_photos(count: int = 64) -> list[Photo]:
    """Renders of a guitar from all around, with transparency."""
    splat = read_splat(DATA / "splats/guitar.compressed.ply")
    centre, radius = bounding_sphere(splat.means)
    photos = []
    for index, direction in enumerate(np.random.default_rng(0).normal(size=(count, 3))):
        eye = centre + 3.5 * radius * direction / np.linalg.norm(direction)
        camera = Camera.looking_at(eye, centre, (0, -1, 0), 280.0, 256, 256)
        rendering = render(splat.to("cpu"), camera)
        alpha = as_bytes(rendering.alpha)
        photos.append(Photo(f"{index:02d}", camera, np.minimum(as_bytes(rendering.image), alpha[..., None]), alpha))
    return photos


if __name__ == "__main__":
    tyro.cli(main)
