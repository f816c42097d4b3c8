"""The CPU time of a frame at 1280x720 on one thread, beside that of another checkout.

The other checkout's Python runs this file too, so it imports no other benchmark.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import tyro

from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene.camera import Camera
from ns_splat.scene.rendering import render

_ORBITS = {"whole": (3.5, 1.5), "close": (0.7, 0.8)}  # outwards and upwards, in median distances from the middle
_UP = np.array([0.0, -1, 0])
_VIEWS = 6
_REPEATS = 2


def frame_times(splat: Path) -> dict[str, list[float]]:
    """For each orbit about the splat's middle, each view's least seconds."""
    torch.set_num_threads(1)
    gaussians = read_splat(splat).to("cpu")
    means = gaussians.numpy().means[:: 1 + len(gaussians) // 100_000] + gaussians.origin
    middle = np.median(means, axis=0)
    radius = np.median(np.linalg.norm(means - middle, axis=1))

    def seconds(camera: Camera) -> float:
        started = time.thread_time()
        render(gaussians, camera)
        return time.thread_time() - started

    found = {}
    for name, (outwards, upwards) in _ORBITS.items():
        angles = np.linspace(0, 2 * np.pi, _VIEWS, endpoint=False)
        offsets = [outwards * np.array([np.cos(angle), 0, np.sin(angle)]) + upwards * _UP for angle in angles]
        cameras = [Camera.looking_at(middle + radius * offset, middle, _UP, 1100, 1280, 720) for offset in offsets]
        found[name] = np.min([list(map(seconds, cameras)) for _ in range(_REPEATS)], axis=0).tolist()
    return found


def main(splats: list[Path], /, previous: Path | None = None, rounds: int = 2, raw: bool = False) -> None:
    """Prints a Markdown table.

    Args:
        splats: Files whose up is -y.
        previous: A checkout that scripts/install has been run in.
        rounds: Processes that each checkout gets, in turns. Each view's fastest frame counts.
        raw: Print this Python's seconds for the first splat as JSON instead.
    """
    if raw:
        print(json.dumps(frame_times(splats[0])))
        return
    pythons = [sys.executable, *([str(previous / ".venv/bin/python")] if previous else [])]
    print("| Splat | Orbit | CPU ms a frame | The other checkout's | Times as fast |\n" + "|---" * 5 + "|")
    for splat in splats:
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch) / "splat.ply"  # which every version reads
            write_splat(read_splat(splat), copy)
            commands = [[python, "-P", __file__, str(copy), "--raw"] for python in pythons]
            runs = [[json.loads(subprocess.check_output(command)) for command in commands] for _ in range(rounds)]
        for orbit in _ORBITS:
            ours, *other = 1000 * np.min([[each[orbit] for each in run] for run in runs], axis=0).mean(axis=1)
            beside = f"{other[0]:.1f} | {other[0] / ours:.2f}" if other else " | "
            print(f"| {splat.name} | {orbit} | {ours:.1f} | {beside} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
