"""Large inputs, made from small ones. `commands.py` runs this in a process of its own, to stay small itself."""

from __future__ import annotations

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro
from scipy.spatial.transform import Rotation
from scipy.special import expit, logit

from ns_splat.files.captures import load_photos, read_capture, write_capture
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene.camera import OPENCV_FROM_OPENGL
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity


def subdivided(source: Gaussians[np.ndarray], count: int) -> Gaussians[np.ndarray]:
    """The same scene in `count` Gaussians. Each becomes several that are smaller and fainter, and overlap."""
    rows = np.arange(count) * len(source) // count
    shrink = min(1.0, len(source) / count) ** (1 / 3)
    random = np.random.default_rng(0).standard_normal((count, 3), np.float32)
    result = source[rows]
    turns = Rotation.from_quat(source.wxyz[:, [1, 2, 3, 0]]).as_matrix().astype(np.float32)
    axes = math.sqrt(1 - shrink**2) * turns * np.exp(source.log_scales)[:, None]
    result.means[:] += np.einsum("nij,nj->ni", axes[rows], random)
    # Antialiased, those below a pixel do not swell.
    opacities = (expit(result.logit_opacities) * 1.5 * shrink).clip(1e-6, 0.99)
    log_scales = result.log_scales + np.float32(math.log(shrink))
    return replace(result, log_scales=log_scales, logit_opacities=logit(opacities), antialiased=True)


def splat(source: Path, output: Path, count: int, frame: int, /) -> None:
    """Subdivided to `count`, or with 0 as it is. Each `frame` but 0 moves it, and leaves out another tenth of it."""
    gaussians = read_splat(source)
    if frame:
        gaussians = gaussians[np.random.default_rng(frame).random(len(gaussians)) > 0.1].transformed(_frame(frame))
    write_splat(subdivided(gaussians, count) if count else gaussians, output)


def capture(source: Path, output: Path, count: int, /) -> None:
    """The undistorted capture's photos, over and over, with any opensplat.ply as the points."""
    shots, frames = read_capture(source).shots, []
    (output / "images").mkdir(parents=True)
    for number in range(count):
        shot = shots[number % len(shots)]
        camera, name = shot.camera, f"images/{number:05d}{shot.path.suffix}"
        shutil.copyfile(shot.path, output / name)
        pose = camera.camera_from_world.inverse() @ Similarity(OPENCV_FROM_OPENGL)
        lens = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy}
        frames.append({"file_path": name, "transform_matrix": pose.matrix.tolist(), **lens})
    points = {"ply_file_path": str(source.absolute() / "opensplat.ply")} if (source / "opensplat.ply").exists() else {}
    (output / "transforms.json").write_text(json.dumps({"frames": frames, **points}))


def collection(source: Path, output: Path, frame: int, /) -> None:
    """In a frame and at an exposure of its own, so that it shares no photo with another."""
    moved, gain = _frame(frame), 1 - frame / 50
    photos = load_photos(read_capture(source).shots, 10**6)
    write_capture(
        output, [replace(one, camera=one.camera.transformed(moved), rgb=np.uint8(gain * one.rgb)) for one in photos]
    )


def _frame(seed: int) -> Similarity:
    random = np.random.default_rng(seed)
    turn = Rotation.from_quat(random.normal(size=4)).as_matrix()
    return Similarity(turn, random.normal(size=3), 2 ** random.normal())


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({task.__name__: task for task in (splat, capture, collection)})
