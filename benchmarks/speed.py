"""The CPU's speed: a step beside OpenSplat's, and reorganising. It needs a quiet machine."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import tyro

from benchmarks.running import DATA, measure, train
from ns_reorg.reorganise import reorganise
from ns_splat.files.splats import read_splat
from ns_splat.scene.blocks import joined
from ns_splat.scene.similarity import Similarity
from shared_cuda.backends import cpu_backends

_OUR_STEPS, _PEER_STEPS, _PEER_FIRST_STEP = 400, 24, 2000


def peer_step(program: Path, capture: Path, scratch: Path) -> float:
    """The mean seconds between the lines that OpenSplat prints for its steps, at full size and SH degree 3."""
    flags = ["--cpu", "--resume", capture / "opensplat.ply", "--sh-degree-interval", 1, "-o", scratch / "peer.ply"]
    command = [program, capture, *flags, "-n", _PEER_FIRST_STEP + _PEER_STEPS]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        times = [time.perf_counter() for line in process.stdout or [] if line.startswith("Step ")]
    if process.returncode or len(times) != _PEER_STEPS:
        sys.exit(f"{program} failed, or printed {len(times)} steps where {_PEER_STEPS} were expected")
    return (times[-1] - times[1]) / (len(times) - 2)


def steps(data: Path, opensplat: Path | None, repeats: int) -> None:
    """Both go on from the same 30,350 Gaussians of `fountain`. Ours is all of `ns-train`'s loop, viewer on."""
    capture, ours, theirs = data / "fountain", [], []
    flags = ["--data", capture, "--splat", capture / "opensplat.ply", "--machine.device-type", "cpu", "--rounds", 0]
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(repeats):
            _, report, usage = train(Path(scratch), "step", "reorg", *flags, "--max-num-iterations", _OUR_STEPS)
            ours.append(report["seconds"]["continue"] / _OUR_STEPS)
            theirs += [peer_step(opensplat, capture, Path(scratch))] if opensplat else []
    print(f"Training step: {1000 * statistics.median(ours):.1f} ms")
    if theirs:
        ratio = statistics.median(theirs) / statistics.median(ours)
        print(f"OpenSplat's:   {1000 * statistics.median(theirs):.0f} ms, {ratio:.1f}x ours")
    imports = measure(sys.executable, "-c", "import nerfstudio.scripts.train")
    print(f"Its memory:    {(usage.peak_bytes - imports.peak_bytes) / 1e6:.0f} MB beyond the imports")


def reorganising(data: Path, count: int = 1_000_000) -> None:
    """Copies of `bonsai` side by side, shuffled."""
    one = read_splat(data / "splats/bonsai.sog")
    width = np.ptp(one.means, axis=0) * [1, 0, 0]
    copies = joined([one.transformed(Similarity(translation=i * width)) for i in range(count // len(one) + 1)])
    gaussians = copies[np.random.default_rng(0).permutation(len(copies))[:count]].to("cpu")
    started = time.perf_counter()
    reorganise(gaussians)
    print(f"Reorganising {count:,} Gaussians: {time.perf_counter() - started:.1f} s")


def main(data: Path = DATA, opensplat: Path | None = None, repeats: int = 3) -> None:
    """Prints the figures.

    Args:
        data: The folder with `fountain` and `splats/bonsai.sog`.
        opensplat: The binary of OpenSplat 1.2.0 or later.
        repeats: Turns that each trainer gets. The medians count.
    """
    print(f"{torch.get_num_threads()} threads, {cpu_backends()[0]}")
    if repeats:
        steps(data, opensplat, repeats)
    reorganising(data)


if __name__ == "__main__":
    tyro.cli(main)
