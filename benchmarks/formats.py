"""Times splat files: PLY against copying it, and every conversion against PlayCanvas's splat-transform.

    python benchmarks/formats.py SPLAT --peer "$(which splat-transform)"

SPLAT is repeated side by side up to the sizes asked for. Times are the best of `--repeats`, with a warm page cache.
"""

import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import tyro

from ns_splat.files.splats import SpzOptions, read_splat, write_splat
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.gaussians import Gaussians

_OURS = [sys.executable, "-m", "ns_splat.cli"]
_FORMATS = ("ply", "compressed.ply", "splat", "spz", "sog", "glb")
_PATIENCE = 30
"""Seconds after which a command is stopped. Without a GPU, the peer takes many minutes over a SOG's SH palette."""
# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
try:
    subprocess.run(sys.argv[2:], check=True, capture_output=True, timeout=float(sys.argv[1]))
except subprocess.TimeoutExpired:
    pass
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def tiled(source: Gaussians[np.ndarray], count: int) -> Gaussians[np.ndarray]:
    """Copies on a grid, each with its own slight noise so that no codec gains from the repetition."""
    rng = np.random.default_rng(0)
    copy, row = np.divmod(np.arange(count), len(source))
    result = source[row]
    side, radius = math.isqrt(copy[-1]) + 1, bounding_sphere(source.means)[1]
    result.means[:, [0, 2]] += np.stack(np.divmod(copy, side), axis=1) * 2 * radius
    for name, array in result.parameters().items():
        array += (rng.random(array.shape, np.float32) - 0.5) * (radius / 100 if name == "means" else 0.03)
    return replace(result, origin=np.zeros(3))


def best_time(work: Callable[[], object], output: Path, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        output.unlink(missing_ok=True)
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        del result
    output.unlink(missing_ok=True)
    return min(times)


def best_run(command: list[str | Path], output: Path, repeats: int) -> tuple[float, float, int]:
    """Seconds, peak resident bytes, and the bytes of the output."""
    runs = []
    for _ in range(repeats):
        line = subprocess.check_output([sys.executable, "-S", "-c", _MEASURE, str(_PATIENCE), *command], text=True)
        seconds, peak = map(float, line.split())
        if seconds >= _PATIENCE:
            output.unlink(missing_ok=True)
            return seconds, peak, 0
        runs.append((seconds, peak, output.stat().st_size))
        output.unlink()
    return min(runs)


def time_ply(gaussians: Gaussians[np.ndarray], folder: Path, repeats: int) -> None:
    source, output = folder / "in.ply", folder / "out.ply"
    write_splat(gaussians, source)
    print(f"\nPLY of {len(gaussians):,} Gaussians, {source.stat().st_size / 1e6:.0f} MB\n")
    copying = best_time(partial(shutil.copyfile, source, output), output, repeats)
    print(f"| Work | Seconds | Against copying |\n|---|---|---|\n| Copy the file | {copying:.2f} | |")
    for name, work in [
        ("read_splat", lambda: read_splat(source)),
        ("write_splat", lambda: write_splat(gaussians, output)),
    ]:
        seconds = best_time(work, output, repeats)
        print(f"| `{name}` | {seconds:.2f} | {seconds / copying:.1f}x |")


def time_conversions(
    gaussians: Gaussians[np.ndarray], formats: tuple[str, ...], folder: Path, peer: Path | None, repeats: int
) -> None:
    print(f"\nWhole commands on {len(gaussians):,} Gaussians\n")
    print("| From | To | Seconds | Peer's | Faster by | MB | Peer's | Peak memory over splat |\n" + "|---" * 8 + "|")
    for suffix in {"ply", *formats}:
        write_splat(gaussians, folder / f"in.{suffix}", SpzOptions(version=4))
    pairs = [("ply", suffix) for suffix in formats] + [(suffix, "ply") for suffix in formats if suffix != "ply"]
    for before, after in pairs:
        source, output = folder / f"in.{before}", folder / f"out.{after}"
        held = gaussians[:1].with_sh_degree(0) if before == "splat" else gaussians[:1]
        splat_bytes = len(gaussians) * sum(array.nbytes for array in held.parameters().values())
        flags = ["--spz.version", "4"] if after == "spz" else []
        seconds, peak, size = best_run([*_OURS, "convert", source, output, *flags], output, repeats)
        if not size:
            raise TimeoutError(f"{before} to {after} took over {_PATIENCE} s: lower --count")
        cells = ["", "", ""]
        if peer and after != "splat":  # It does not write .splat.
            flags = ["--gpu", "cpu", "--sog-version", "2"] if after == "sog" else []
            theirs, _, their_size = best_run([peer, *flags, source, output], output, repeats)
            over, megabytes = ("", f"{their_size / 1e6:.0f}") if their_size else ("over ", "")
            cells = [f"{over}{theirs:.2f}", f"{over}{theirs / seconds:.1f}x", megabytes]
        row = [before, after, f"{seconds:.2f}", *cells[:2], f"{size / 1e6:.0f}", cells[2], f"{peak / splat_bytes:.2f}"]
        print("|", " | ".join(row), "|", flush=True)


def main(
    splat: Path,
    /,
    peer: Path | None = None,
    count: int = 3_000_000,
    formats: tuple[str, ...] = _FORMATS,
    sh_degree: int = 3,
    repeats: int = 3,
) -> None:
    """Prints Markdown tables.

    Args:
        splat: A real splat to repeat.
        peer: The splat-transform program, version 3.13 or later.
        count: How many Gaussians to time.
        formats: The formats to convert to and from.
        sh_degree: Their SH degree.
        repeats: Runs of each measurement.
    """
    gaussians = tiled(read_splat(splat).with_sh_degree(sh_degree), count)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        time_ply(gaussians, Path(folder), repeats)
        time_conversions(gaussians, formats, Path(folder), peer, repeats)


if __name__ == "__main__":
    tyro.cli(main)
