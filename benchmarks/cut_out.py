"""`ns-train splat --cut-out` on ray-traced subjects with exact masks, and on real captures.

    python -m benchmarks.cut_out RUNS chair plant fox bonsai [--steps N] [--budget N]

Each run also gets `sheet.png`: the result over white and over black, on the path and far off it.
"""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np
import torch
import tyro
from PIL import Image
from torch import Tensor

from benchmarks.circled import Circled
from benchmarks.running import DATA, train
from ns_splat.files.captures import write_capture
from ns_splat.files.posed_scene import PosedScene, read_posed_scene
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training.scoring import decibels

TRACED = ("chair", "plant")


def main(runs: Path, scenes: list[str], /, steps: int | None = None, budget: str | None = None) -> None:
    flags = [
        "--cut-out",
        *(["--max-num-iterations", steps] if steps else []),
        *(["--budget", budget] if budget else []),
    ]
    for name in scenes:
        capture = DATA / name
        if name in TRACED:
            circled = Circled.named(name)
            capture = runs / f"{name}-photos"
            if not capture.exists():
                photos = circled.photos(circled.cameras(32))
                write_capture(capture, [photo for index, photo in enumerate(photos) if index % 8], photos[::8])
        folder, report, usage = train(runs, name, "splat", "--data", capture, *flags)
        psnr = report["scores"]["held_out"]["result"]["psnr"]
        print(f"{name}: {usage.cpu_seconds:.0f} CPU s, {psnr:.1f} dB on its own held-out cut-outs")
        posed = read_posed_scene(folder)
        Image.fromarray(sheet(posed)).save(folder / "sheet.png")
        if name in TRACED:
            for path, elevations in (("between the photos", (23,)), ("off the path", (2, 60))):
                truth = circled.photos(circled.cameras(8, elevations, seed=1), alone=True)
                iou, halo, white, black = np.mean([against(posed.gaussians, photo) for photo in truth], axis=0)
                print(f"  {path}: IoU {iou:.3f}, halo {halo:.2%}, {white:.1f} dB over white, {black:.1f} over black")


def against(gaussians: Gaussians[Tensor], truth: Photo) -> tuple[float, float, float, float]:
    """The IoU; the alpha over two pixels outside the subject, as a share of its area; and PSNR over white and black.

    PSNR counts only the pixels where either picture shows something.
    """
    assert truth.alpha is not None
    rendering = render(gaussians, truth.camera)
    alpha = rendering.alpha.numpy()
    true_alpha = truth.alpha / 255
    iou = ((alpha > 0.5) & (true_alpha > 0.5)).sum() / ((alpha > 0.5) | (true_alpha > 0.5)).sum()
    halo = alpha[cv2.dilate(truth.alpha, np.ones((5, 5), np.uint8)) == 0].sum() / true_alpha.sum()
    shown = np.maximum(alpha, true_alpha) > 0.02
    over_black = (rendering.image.clamp(0, 1).numpy() - truth.rgb / 255)[shown]
    over_white = over_black + (true_alpha - alpha)[shown, None]
    return iou, halo, decibels(np.square(over_white).mean()), decibels(np.square(over_black).mean())


def sheet(posed: PosedScene) -> np.ndarray:
    """Three views from the photos' places, and three from above or below those, over white and over black."""
    points = posed.gaussians.means.numpy() + posed.gaussians.origin
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    middle = (low + high) / 2
    eyes = [shot.camera.centre for shot in evenly_spaced(posed.shots, 4)[:3]]
    eyes += [
        eye + lift * np.linalg.norm(eye - middle) * posed.up for eye, lift in zip(eyes, (1.2, -0.6, 0.6), strict=True)
    ]
    focals = [330 * np.linalg.norm(eye - middle) / np.linalg.norm(high - low) for eye in eyes]
    cameras = [
        Camera.looking_at(eye, middle, posed.up, focal, 300, 330) for eye, focal in zip(eyes, focals, strict=True)
    ]
    rows = [
        [render(posed.gaussians, camera, torch.full((3,), grey)).image for camera in cameras] for grey in (1.0, 0.0)
    ]
    return np.vstack([np.hstack([as_bytes(image) for image in row]) for row in rows])


if __name__ == "__main__":
    tyro.cli(main)
