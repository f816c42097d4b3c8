"""Shrinking without photos, beside splat-transform's `--decimate-adaptive`, which must be on the PATH.

    python -m benchmarks.shrinking [--splats angel.sog] [--shares 25] [--tools convert reorg splat-transform]

The score is the PSNR against the input's renders, over black and over white, from random views that no tool knows.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from torch import Tensor

from benchmarks.running import DATA, measure
from ns_splat.files.splats import read_splat
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render

Tool = Literal["convert", "reorg", "splat-transform"]

_SIDE = 512
_FOCAL = 550.0


def random_views(gaussians: Gaussians[np.ndarray], count: int) -> list[Camera]:
    """From all directions. Half show the whole splat, and half a random Gaussian from half as far."""
    random = np.random.default_rng(2024)
    centre, radius = bounding_sphere(gaussians.means)
    cameras = []
    for index in range(count):
        near = index % 2
        target = gaussians.origin + (gaussians.means[random.integers(len(gaussians))] if near else centre)
        direction, up = random.normal(size=(2, 3))
        eye = target + (1.4 if near else 2.8) * radius * direction / np.linalg.norm(direction)
        cameras.append(Camera.looking_at(eye, target, up, _FOCAL, _SIDE, _SIDE))
    return cameras


@torch.no_grad()
def pictures(gaussians: Gaussians[np.ndarray], cameras: Sequence[Camera]) -> list[Tensor]:
    """Each view over black and over white, as (2, h, w, 3)."""
    tensors = gaussians.to("cpu")
    renders = (render(tensors, camera) for camera in cameras)
    return [torch.stack([each.image, each.image + 1 - each.alpha[..., None]]).clamp_(0, 1) for each in renders]


def psnrs(found: Sequence[Tensor], truth: Sequence[Tensor]) -> list[float]:
    """Over black and over white, each of the mean squared error of all the views."""
    errors = [(ours - theirs).square_().flatten(1).mean(dim=1) for ours, theirs in zip(found, truth, strict=True)]
    return (-10 * torch.stack(errors).mean(dim=0).log10()).tolist()


def command_of(tool: Tool, source: Path, share: int, output: Path) -> list[object]:
    programs = Path(sys.executable).parent
    if tool == "convert":
        return [programs / "ns-splat", "convert", source, output, "--budget", f"{share}%"]
    if tool == "reorg":
        flags = ["--splat", source, "--budget", f"{share}%", "--output", output, "--output-dir", output.parent]
        return [programs / "ns-train", "reorg", *flags]
    return ["splat-transform", "--gpu", "cpu", source, "--decimate-adaptive", f"{share}%", output]


@dataclass(frozen=True)
class Benchmark:
    splats: tuple[str, ...] = ("bonsai.sog", "guitar.compressed.ply")
    """Files in the shared data's `splats` folder, or absolute paths."""
    shares: tuple[int, ...] = (50, 25, 10)
    """Budgets, in per cent."""
    tools: tuple[Tool, ...] = ("splat-transform", "convert", "reorg")
    views: int = 16

    def run(self) -> None:
        print("| Splat | Budget | Tool | Gaussians | Over black | Over white | CPU seconds |\n" + "|---" * 7 + "|")
        for name in self.splats:
            source = DATA / "splats" / name
            given = read_splat(source)
            cameras = random_views(given, self.views)
            truth = pictures(given, cameras)
            for share in self.shares:
                for tool in self.tools:
                    with tempfile.TemporaryDirectory() as folder:
                        output = Path(folder, "small.ply")
                        usage = measure(*command_of(tool, source, share, output))
                        small = read_splat(output)
                    black, white = psnrs(pictures(small, cameras), truth)
                    figures = f"{len(small):,} | {black:.2f} | {white:.2f} | {usage.cpu_seconds:.1f}"
                    print(f"| {source.name} | {share}% | {tool} | {figures} |", flush=True)


if __name__ == "__main__":
    tyro.cli(Benchmark, description=__doc__).run()
