"""The splats that `graphreg`'s benchmarks use, each with its true frame. Captures are trained once, into `runs`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import ns_splat
from benchmarks.running import DATA
from ns_graphreg.parts import Part
from ns_splat.align.given import read_transforms
from ns_splat.files.runs import load_splat
from ns_splat.job.views import Views
from ns_splat.scene.similarity import Similarity

SIZES = {
    "castle/part_a": (1300, 60_000),
    "castle/part_b": (1300, 60_000),
    "hall/part_a": (1500, 50_000),
    "hall/part_b": (1500, 50_000),
    "office/part_a": (2500, 60_000),
    "office/part_b": (2500, 60_000),
    "courtyard/yard": (1300, 80_000),
    "courtyard/entry": (1300, 60_000),
    "fountain": (1300, 60_000),
    "hall/whole": (2500, 100_000),
    "hall/west": (800, 30_000),
    "hall/east": (800, 30_000),
}
"""Steps and Gaussians. Other captures are trained with the defaults."""


@dataclass(frozen=True)
class Inputs:
    """A splat's name is its path under `data`: a splat file, or a capture."""

    data: Path = DATA
    runs: Path = Path("outputs/graphreg")

    def place_of(self, name: str) -> Path:
        if name.endswith(".ply") or name.startswith("splats/"):
            return self.data / name
        return self.runs / name.removesuffix("/whole").removesuffix(".mp4").replace("/", "-")

    def is_ready(self, name: str) -> bool:
        path = self.place_of(name)
        return path.is_relative_to(self.data) or (path / "splat.ply").exists()

    def path(self, name: str) -> Path:
        """The splat file, or the folder of the capture's run, which is trained if it is missing."""
        if not self.is_ready(name):
            self.train(name, self.data / name, *SIZES.get(name, (None, None)))
        return self.place_of(name)

    def train(
        self, name: str, capture: Path, steps: int | None, budget: int | None, keep_cameras: bool = False
    ) -> None:
        path = self.place_of(name)
        place = {"output_dir": self.runs / "training", "experiment_name": path.name}
        result = ns_splat.run(data=capture, max_num_iterations=steps, budget=budget, keep_cameras=keep_cameras, **place)
        path.symlink_to(result.folder)

    def part(self, name: str) -> Part:
        """The splat, with the photos of its run."""
        source = load_splat(self.path(name))
        if source.capture is None:
            return Part(source.gaussians.to("cpu"))
        views = Views(source.capture, 8, 500_000, held_out=source.held_out, left_out=source.left_out)
        return Part(source.gaussians.to("cpu"), views.train_photos, views.held_out_photos)

    def world_from(self, name: str) -> Similarity:
        """Into the frame that the splats of one scene share."""
        scene, _, rest = name.partition("/")
        truth = self.data / scene / "truth.json"
        if rest == "whole" or not truth.exists():
            return Similarity()
        return read_transforms(truth)[rest.partition("/")[0]]

    def first_from_second(self, first: str, second: str) -> Similarity:
        return self.world_from(first).inverse() @ self.world_from(second)


INPUTS = Inputs()
