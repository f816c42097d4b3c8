"""What the benchmarks of `ground` share: trained references, and tables."""

from __future__ import annotations

import functools
from pathlib import Path

import torch

import ns_splat
from benchmarks.running import DATA
from ns_ground.reference import Reference, distil
from ns_ground.views import chosen_views, rendered_views
from ns_splat.align.given import read_transforms
from ns_splat.files.captures import read_capture
from ns_splat.files.runs import load_splat
from ns_splat.scene.similarity import Similarity
from ns_splat.vision.features import Dino

DINO = Dino(torch.device("cpu"))


def trained(runs: Path, capture: Path, steps: int, budget: int, holdout: int) -> Path:
    """The folder of a `splat` run on the capture. It is trained under `runs` unless it is there."""
    name = f"{capture.parent.name}-{capture.name}"
    folder = runs / name / "splat" / "run"
    if not (folder / "splat.ply").exists():
        sizes = {"max_num_iterations": steps, "budget": budget, "holdout": holdout}
        ns_splat.run(data=capture, output_dir=runs, experiment_name=name, timestamp="run", **sizes)
    return folder


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


@functools.cache
def reference_of(path: Path) -> Reference:
    """Of a run's folder or a splat file, as `ground` makes it."""
    source = load_splat(path)
    gaussians = source.gaussians.to(DINO.device)
    if source.capture is None:
        return distil(gaussians, rendered_views(gaussians), DINO)
    shots = [shot for shot in read_capture(source.capture).shots if shot.name not in (source.held_out or ())]
    return distil(gaussians, chosen_views(gaussians, shots), DINO)


def true_frame(scene: str, name: str) -> Similarity:
    """The `world_from_source` of one of a scene's folders."""
    return read_transforms(DATA / scene / "truth.json").get(name, Similarity())
