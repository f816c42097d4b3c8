"""Held-out quality, time and memory of `ns-train` with its defaults, as rows of a Markdown table."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, Literal

import tyro

from benchmarks.running import DATA, Usage, measure, train

Method = Literal["splat", "reorg", "continue"]
_SCENES = ("fountain", "fox", "castle/whole", "hall/whole", "cars/whole", "office/whole")


def main(
    scenes: tuple[str, ...] = _SCENES,
    methods: tuple[Method, ...] = ("splat", "reorg", "continue"),
    splat: str | None = None,
    seed: int = 42,
    data: Path = DATA,
    runs: Path = Path("outputs/quality"),
) -> None:
    """Trains each scene. `reorg`, and `continue` (`reorg --rounds 0`), start from the result of `splat`.

    Args:
        scenes: Captures under `data`.
        methods: Without `splat`, that of an earlier call is taken from `runs`.
        splat: A file in each capture to start from instead, such as opensplat.ply.
        seed: Of every run.
        data: The test data.
        runs: Where the runs are kept.
    """
    imports = measure(sys.executable, "-c", "import nerfstudio.scripts.train").peak_bytes
    print("| Scene | Run | Gaussians | Steps | PSNR | Exposure matched | SSIM | Frames a second | Seconds | MB |")
    print("|---" * 10 + "|")

    def row(scene: str, method: str, report: dict[str, Any], usage: Usage) -> None:
        score = report["scores"]["held_out"]["result"]
        kept = " (input kept)" if any("input is kept" in notice for notice in report["notices"]) else ""
        print(
            f"| {scene} | {method}{kept} | {report['gaussians']:,} | {report['steps']:,} | {score['psnr']:.2f} "
            f"| {score['psnr_exposure_matched']:.2f} | {score['ssim']:.3f} | {score['fps']:.0f} "
            f"| {usage.seconds:.0f} | {(usage.peak_bytes - imports) / 1e6:.0f} |",
            flush=True,
        )

    for scene in scenes:
        short, flags = scene.split("/")[0], ["--data", data / scene, "--machine.seed", seed]
        start = data / scene / splat if splat else runs / f"{short}-splat" / "splat" / "run"
        for method in methods:
            more = [] if method == "splat" else ["--splat", start, "--rounds", int(method == "reorg")]
            name = f"{short}-{method}{'-given' if splat else ''}"
            row(short, method, *train(runs, name, "splat" if method == "splat" else "reorg", *flags, *more)[1:])


if __name__ == "__main__":
    tyro.cli(main)
