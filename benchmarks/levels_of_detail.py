"""The time and the memory of `ns-splat convert IN FOLDER/lod-meta.json`.

    python -m benchmarks.levels_of_detail [--splats FILE ...] [--copies 10 80]

`--copies` lays that many copies of a real robot of 125,000 Gaussians side by side, at SH degree 3.
"""

from __future__ import annotations

import json
import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tyro

from benchmarks.running import BIN, DATA, measure
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene.blocks import joined


def write_copies(count: int, output: Path) -> None:
    robot = read_splat(DATA / "splats" / "playbot_125k").with_sh_degree(3)
    spacing = np.ptp(robot.means, axis=0) * [1, 0, 1]
    places = (divmod(number, math.isqrt(count)) for number in range(count))
    write_splat(joined([replace(robot, means=robot.means + spacing * [x, 0, z]) for x, z in places]), output)


@dataclass(frozen=True)
class Benchmark:
    splats: tuple[Path, ...] = ()
    copies: tuple[int, ...] = (10, 80)
    keep: Path | None = None
    """A folder for the results."""

    def run(self) -> None:
        print("| Splat | Gaussians | Levels | MB | CPU seconds | Peak GB |\n" + "|---" * 6 + "|")
        for number, source in enumerate(self.splats):
            self._convert(source, source.parent.name if source.suffix == ".json" else source.name, f"splat-{number}")
        for count in self.copies:
            with tempfile.TemporaryDirectory() as folder:
                with ProcessPoolExecutor(1) as pool:  # A large parent's memory would count towards the command's.
                    pool.submit(write_copies, count, Path(folder, "robots.ply")).result()
                self._convert(Path(folder, "robots.ply"), f"{count} robots", f"robots-{count}")

    def _convert(self, source: Path, label: str, name: str) -> None:
        with tempfile.TemporaryDirectory() as temporary:
            index = (self.keep or Path(temporary)) / name / "lod-meta.json"
            usage = measure(BIN / "ns-splat", "convert", source, index)
            counts = json.loads(index.read_text())["counts"]
            size = sum(file.stat().st_size for file in index.parent.rglob("*.*"))
        figures = f"{size / 1e6:.0f} | {usage.cpu_seconds:.0f} | {usage.peak_bytes / 1e9:.1f}"
        print(f"| {label} | {counts[0]:,} | {len(counts)} | {figures} |", flush=True)


if __name__ == "__main__":
    tyro.cli(Benchmark, description=__doc__).run()
