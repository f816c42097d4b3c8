"""Shrinking without photos, beside splat-transform's `--decimate-adaptive`, which must be on the PATH.

    python -m benchmarks.shrinking [--splats angel.sog] [--shares 25] [--tools convert reorg] [--sog]

The score is the PSNR against the input's renders, over black and over white, from random views that no tool knows.
That of the close views is the lower of the two.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from torch import Tensor

from benchmarks.running import BIN, DATA, measure
from ns_splat.files.splats import read_splat
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere, typical_size
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render

Tool = Literal["convert", "reorg", "splat-transform"]

_SIDE = 512
_FOCAL = 550.0
_CLOSE = 3.0  # The pixels that a typical standard deviation measures in a close view.
_PEER = ("splat-transform", "--gpu", "cpu", "--overwrite")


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


def close_views(gaussians: Gaussians[np.ndarray], count: int) -> list[Camera]:
    """Of random Gaussians from all directions, and so near that the splat's finest detail shows."""
    random = np.random.default_rng(2025)
    distance = _FOCAL * typical_size(gaussians) / _CLOSE
    cameras = []
    for target in gaussians.origin + random.choice(gaussians.means, count):
        direction, up = random.normal(size=(2, 3))
        eye = target + distance * direction / np.linalg.norm(direction)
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


def command_of(tool: Tool, source: Path, budget: str, output: Path) -> list[object]:
    if tool == "convert":
        return [BIN / "ns-splat", "convert", source, output, "--budget", budget]
    if tool == "reorg":
        flags = ["--splat", source, "--budget", budget, "--output", output, "--output-dir", output.parent]
        return [BIN / "ns-train", "reorg", *flags]
    return [*_PEER, source, "--decimate-adaptive", budget, output]


@dataclass(frozen=True)
class Benchmark:
    splats: tuple[str, ...] = ("guitar.compressed.ply", "bonsai.sog")
    """Files in the shared data's `splats` folder, or absolute paths."""
    shares: tuple[int, ...] = (50, 25, 10)
    """Budgets, in per cent."""
    tools: tuple[Tool, ...] = ("splat-transform", "convert", "reorg")
    views: int = 16
    sog: bool = False
    """Compare at equal size: splat-transform writes its share as a SOG, whose size is then the budget of the others."""
    keep: Path | None = None
    """A folder for the results."""

    def run(self) -> None:
        columns = ["Splat", "Share", "Tool", "Gaussians", "SH", "kB", "Black", "White", "Close", "CPU seconds"]
        print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
        for name in self.splats:
            source = DATA / "splats" / name
            given = read_splat(source)
            cameras = random_views(given, self.views)
            close = close_views(given, self.views // 2)
            truth = pictures(given, cameras)
            close_truth = pictures(given, close)
            for share in self.shares:
                with tempfile.TemporaryDirectory() as temporary:
                    folder = (self.keep or Path(temporary)) / f"{Path(name).parts[0].split('.')[0]}-{share}"
                    folder.mkdir(parents=True, exist_ok=True)
                    for tool, output, seconds in self._results(source, share, folder):
                        small = read_splat(output)
                        scores = psnrs(pictures(small, cameras), truth)
                        scores.append(min(psnrs(pictures(small, close), close_truth)))
                        row = [name, f"{share}%", tool, f"{len(small):,}", str(small.sh_degree)]
                        row += [f"{figure:.1f}" for figure in (output.stat().st_size / 1000, *scores, seconds)]
                        print(f"| {' | '.join(row)} |", flush=True)

    def _results(self, source: Path, share: int, folder: Path) -> Iterator[tuple[Tool, Path, float]]:
        """Each tool's file and its CPU seconds. A comparison of sizes needs splat-transform's first."""
        budget = f"{share}%"
        for tool in self.tools:
            output = folder / f"{tool}.{'sog' if self.sog else 'ply'}"
            if self.sog and tool == "splat-transform":
                seconds = measure(*command_of(tool, source, budget, output.with_suffix(".ply"))).cpu_seconds
                seconds += measure(*_PEER, output.with_suffix(".ply"), output).cpu_seconds
                budget = f"{output.stat().st_size}B"
            else:
                seconds = measure(*command_of(tool, source, budget, output)).cpu_seconds
            yield tool, output, seconds


if __name__ == "__main__":
    tyro.cli(Benchmark, description=__doc__).run()
