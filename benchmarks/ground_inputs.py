"""What the benchmarks of `ground` share: trained references, and tables."""

from __future__ import annotations

from pathlib import Path

import ns_splat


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
