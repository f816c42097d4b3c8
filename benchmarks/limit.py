"""Each stage of a training step on one core, beside the least time that its arithmetic and its memory traffic need."""

from __future__ import annotations

import ctypes
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import tyro

from benchmarks.running import DATA, train
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.splats import read_splat
from ns_splat.scene.rendering import parameters_of, view_of
from ns_splat.training.defaults import allowance
from ns_splat.training.fit import Fit
from ns_splat.training.recipe import CONTINUE
from ns_splat.training.targets import Targets
from shared_cuda import backends
from shared_cuda.projection import DEPTH, REACH, project

_CPU, _VIEWS = torch.device("cpu"), 4
_STREAMED = 1_000_000_000  # bytes, so that waking a thread takes no share of the time
_TARGETS = {"avx512": ["-march=skylake-avx512"], "avx2": ["-march=haswell"], "baseline": []}
_REST = "Python and torch"


def stage_work(
    gaussians: float, drawn: float, samples: float, pixels: float, k: int, idle_steps: int
) -> dict[str, tuple[float, float]]:
    """Operations and bytes, by kernel. docs/kernels.md says what is counted."""
    stepped = (11 + 3 * k) * (drawn + (gaussians - drawn) / idle_steps)  # values, in a mean step
    return {
        "project": (250 * gaussians + 5 * k * drawn, 4 * (22 * gaussians + 3 * k * drawn)),
        "blend": (11 * samples, 4 * ((11 + 13) * drawn + 4 * pixels)),
        "compare": (3 * (7 * 22 + 36) * pixels, (12 + 3 + 12) * pixels),
        "blend_backward": (22 * samples, 4 * (11 * drawn + 11 * gaussians + 6 * pixels)),
        "project_backward": ((450 + 12 * k) * drawn + 8 * stepped, 4 * (8 * gaussians + 14 * drawn + 6 * stepped)),
    }


def native(backend: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++17", "-O3", *_TARGETS[backend], "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["c++", *flags, Path(__file__).with_suffix(".cpp"), "-o", f"{folder}/limit.so"], check=True)
        library = ctypes.CDLL(f"{folder}/limit.so")
    library.multiply_adds.restype = library.stream.restype = library.samples.restype = ctypes.c_double
    return library


def best_rate(work: Callable[[], float]) -> float:
    """Of what `work` returns, per second of this thread."""
    rates = []
    for _ in range(20):
        started = time.thread_time()
        rates.append(work() / (time.thread_time() - started))
    return max(rates)


def speed_up(work: Callable[[np.ndarray], float], held: np.ndarray, threads: int) -> float:
    """How many times one thread's rate so many reach, each with its part of `held`."""

    def rate(parts: list[np.ndarray]) -> float:
        started = time.perf_counter()
        return sum(pool.map(work, parts)) / (time.perf_counter() - started)

    with ThreadPoolExecutor(threads) as pool:
        return statistics.median(rate(np.array_split(held, threads)) / rate([held]) for _ in range(9))


def prepared(capture: Path, splat: Path, shrink: float = 1.0) -> Fit:
    """Goes on training the splat on a few of the capture's photos. Its rates are zero, so the work stays the same."""
    shots = read_capture(capture).shots
    photos = load_photos(shots[:: max(1, len(shots) // _VIEWS)][:_VIEWS], allowance(_CPU).max_pixels)
    rates = {name: 0.0 for name in vars(CONTINUE) if name.endswith("_rate")}
    gaussians = read_splat(splat).to("cpu")
    recipe = replace(CONTINUE, shrinks=((1.0, shrink),), **rates)
    return Fit(gaussians, Targets(photos, _CPU, seed=0), recipe, len(gaussians))


def mean_step(fit: Fit, clock: Callable[[], float]) -> Counter[str]:
    """Seconds by kernel, over one visit to each photo."""
    seconds, call_in, steps = Counter[str](), backends.call_in, len(fit.targets.photos)

    def timed(backend: Any, kernel: str, *arguments: Any) -> Any:
        started = clock()
        result = call_in(backend, kernel, *arguments)
        seconds[kernel] += (clock() - started) / steps
        return result

    with patch.object(backends, "call_in", timed):
        started = clock()
        for step in range(steps):
            fit.step(step, 0.5, 0.5)
        seconds[_REST] = (clock() - started) / steps - sum(seconds.values())
    return seconds


def mean_counts(fit: Fit, library: ctypes.CDLL) -> np.ndarray:
    """Gaussians, those drawn, samples and pixels."""
    counts = []
    for index in range(len(fit.targets.photos)):
        view = view_of(fit.gaussians, fit.targets.get(index, fit.recipe.shrink(0.5)).camera)
        footprints = project(parameters_of(fit.gaussians), view)[0]
        drawn = footprints[footprints[:, REACH] > 0]
        drawn = drawn[drawn[:, DEPTH].argsort(stable=True)]
        samples = library.samples(len(drawn), drawn.numpy().ctypes, view.width, view.height)
        counts.append((len(footprints), len(drawn), samples, view.width * view.height))
    return np.mean(counts, axis=0)


def main(
    capture: Path = DATA / "fountain",
    splat: Path | None = None,
    shrink: float = 1.0,
    repeats: int = 10,
    threads: int = 2,
    instruction_sets: tuple[str, ...] = backends.cpu_backends()[:2],
) -> None:
    """Prints the limit and the measured time of each stage.

    Args:
        capture: The photos.
        splat: A splat that was trained on them. By default the capture's opensplat.ply, or else a default run's.
        shrink: How many times smaller the photos are along each side.
        repeats: Turns through the photos. The fastest counts.
        threads: Also compares the wall time of so many threads with one's, which needs a quiet machine. 1 skips that.
        instruction_sets: The CPU's back ends to measure.
    """
    with tempfile.TemporaryDirectory() as scratch:
        splat = splat or capture / "opensplat.ply"
        if not splat.exists() and splat.parent == capture:
            splat = train(Path(scratch), "limit", "splat", "--data", capture)[0] / "splat.ply"
        fit = prepared(capture, splat, shrink)
    for name in instruction_sets:
        print(f"{capture.name}, {name}")
        with backends.using(name):
            report(fit, native(name), repeats, threads)


def report(fit: Fit, library: ctypes.CDLL, repeats: int, threads: int) -> None:
    """Prints one back end's table."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    counts = mean_counts(fit, library)
    work = stage_work(*counts, fit.gaussians.sh.shape[2], fit._adam.idle_steps)
    # A small scene stays in the cache, so the bandwidth is that of as much memory as a step touches.
    held = np.zeros(int(sum(moved for _, moved in work.values())) // 8, np.float32)

    def stream(part: np.ndarray, passes: int = 1 + _STREAMED // held.nbytes) -> float:
        return sum(library.stream(ctypes.c_int64(len(part) // 3), part.ctypes) for _ in range(passes))

    def multiply(part: np.ndarray, rounds: int = 5_000_000) -> float:
        return library.multiply_adds(rounds, ctypes.byref(ctypes.c_float(0.5)))

    bandwidth, rate = best_rate(partial(stream, held, 1)), best_rate(partial(multiply, held, 500_000))
    print("{:,.0f} Gaussians, {:,.0f} drawn, {:,.0f} samples, {:,.0f} pixels".format(*counts))
    print(f"One core does {rate / 1e9:.1f} G multiply-adds or moves {bandwidth / 1e9:.1f} GB a second")

    measured = min((mean_step(fit, time.thread_time) for _ in range(repeats + 1)), key=Counter.total)
    needs = {name: (operations / rate, moved / bandwidth) for name, (operations, moved) in work.items()}
    rows = {name: (*need, max(need), measured[name]) for name, need in needs.items()}
    rows[_REST] = (0, 0, 0, measured[_REST])
    rows["step"] = (*np.sum(list(rows.values()), axis=0)[:3], measured.total())
    print(f"{'ms of CPU':18}{'arithmetic':>11}{'memory':>11}{'limit':>11}{'measured':>11}")
    for name, row in rows.items():
        ratio = f"{row[3] / row[2]:7.1f}x" if row[2] else ""
        print(f"{name:18}{''.join(f'{1000 * value:11.2f}' for value in row)}{ratio}")

    if threads > 1:
        turns: dict[int, list[Counter[str]]] = {1: [], threads: []}
        for count in [1, threads] * repeats:
            torch.set_num_threads(count)
            mean_step(fit, time.perf_counter)  # The threads wake, and the data moves to their caches.
            turns[count].append(mean_step(fit, time.perf_counter))
        one, many = (sorted(each, key=Counter.total)[len(each) // 2] for each in turns.values())
        stages = ", ".join(f"{name} {one[name] / many[name]:.2f}x" for name in one)
        ratio = one.total() / many.total()
        print(f"{threads} threads: {1000 * many.total():.1f} ms a step, {ratio:.2f}x as fast as one ({stages})")
        arithmetic, memory = speed_up(multiply, held, threads), speed_up(stream, held, threads)
        print(f"They do {arithmetic:.2f}x the multiply-adds of one, and move {memory:.2f}x the bytes")
    torch.set_num_threads(usual)


if __name__ == "__main__":
    tyro.cli(main)
