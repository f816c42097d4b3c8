"""The paper's comparison and ablations, at equal steps and Gaussians: python -m benchmarks.reorg

By default every splat has the sizes and steps that `ns-train` gives it on a CPU, whichever device trains it. Rows that
`--output` already holds are not measured again. Frame rates are those of one core, from its CPU time, so workers
hardly disturb them. It needs no nerfstudio.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor

from benchmarks.running import DATA
from ns_reorg import plan
from ns_reorg.reorganise import reorganise
from ns_splat.files.captures import find_points, load_photos, read_capture
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo, Points
from ns_splat.scene.rendering import render
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training import scoring
from ns_splat.training.course import Course, Stage
from ns_splat.training.defaults import allowance
from ns_splat.training.recipe import Recipe, Strategy
from ns_splat.training.seeding import seed_gaussians
from ns_splat.training.targets import Targets

Splat = Gaussians[Tensor]
Row = dict[str, Any]
SCENES = ("fountain", "fox", "office/whole", "castle/whole", "hall/whole")
_SIZES = allowance(torch.device("cpu"))
_loaded: dict[str, tuple[list[Photo], list[Photo], Points]] = {}


def isotropic(gaussians: Splat, count: int, seed: int) -> Splat:
    new = reorganise(gaussians, count, seed=seed)
    radii = 0.5 * (2 * new.log_scales).exp().mean(dim=1, keepdim=True).log()
    return replace(new, log_scales=radii.repeat(1, 3))


def by_volume(gaussians: Splat, count: int, seed: int) -> Splat:
    weights = gaussians.logit_opacities.sigmoid() * gaussians.log_scales.double().sum(dim=1).exp()
    return reorganise(gaussians, count, seed=seed, weights=weights)


def opacity_reset(gaussians: Splat, count: int, seed: int) -> Splat:
    return replace(
        gaussians.map(Tensor.clone), logit_opacities=torch.full_like(gaussians.logit_opacities, -math.log(99))
    )


def ablation(prepare: Callable[..., Splat]) -> Callable[..., list[Stage]]:
    return lambda seed: [Stage("ablation", plan.PAPER, prepare=partial(prepare, seed=seed))]


VARIANTS: dict[str, Callable[..., list[Stage]]] = {
    "continued": partial(plan.stages, rounds=0),
    "reorg": plan.stages,
    "half": plan.stages,
    "in-loop": plan.stages,
    "paper": partial(plan.stages, paper=True),
    "isotropic": ablation(isotropic),
    "3-neighbours": ablation(partial(reorganise, neighbours=3)),
    "by-volume": ablation(by_volume),
    "opacity-reset": ablation(opacity_reset),
    **{f"{rounds}-rounds": partial(plan.stages, rounds=rounds) for rounds in (2, 3, 4)},
}


def load(folder: Path, pixels: int = _SIZES.max_pixels) -> tuple[list[Photo], list[Photo], Points]:
    capture = read_capture(folder)
    training, held_out = (list(load_photos(shots, pixels)) for shots in capture.split(8))
    return training, held_out, capture.points or find_points(training)


def figures(gaussians: Splat, training: Sequence[Photo], held_out: Sequence[Photo]) -> Row:
    def seconds(photo: Photo) -> float:
        started = time.thread_time()
        render(on_cpu, photo.camera)
        return time.thread_time() - started

    on_cpu = gaussians.to("cpu")
    fps = 1 / statistics.mean(min(seconds(photo) for _ in range(3)) for photo in evenly_spaced(held_out, 6))
    scores = scoring.means(scoring.figures(gaussians, held_out))
    return scores | {
        "fps": fps,
        "training": scoring.psnr(gaussians, evenly_spaced(training, 24)),
        "gaussians": len(gaussians),
    }


def measure(options: argparse.Namespace, job: tuple[int, Strategy, str, str]) -> Row:
    seed, backbone, scene, variant = job
    training, held_out, points = _loaded[scene]
    cameras, device = [photo.camera for photo in training], options.device
    stored = options.output / f"{Path(scene).parts[0]}-{backbone}-{seed}.pt"
    budget = options.budget or _SIZES.budget(cameras)
    steps = options.steps or _SIZES.steps(cameras, budget)
    photos = {"photos": training} if variant == "half" else {}
    stages = VARIANTS[variant](seed=seed, **photos) if variant in VARIANTS else []
    if variant in ("input", "in-loop"):
        start, steps = seed_gaussians(points, training, budget // 2, seed), options.input_steps or steps
        stages = [Stage("train", Recipe(strategy=backbone)), *stages]
    else:
        start = torch.load(stored, weights_only=False)
    count = budget // 2 if variant == "half" else budget
    result = Course(start.to(device), Targets(training, device, seed), stages, steps, count).run()
    if variant == "input":
        torch.save(result.to("cpu"), stored)
    return {"job": list(job), "steps": steps} | figures(result, training, held_out)


def as_written(rows: dict[tuple[Any, ...], Row]) -> dict[tuple[Any, ...], Row]:
    """With what `ns-train reorg` would write: the input, where that is better on the training photos."""
    runs = [job[:3] for job in rows if job[3] == "reorg"]
    best = (max(rows[*run, "input"], rows[*run, "reorg"], key=lambda row: row["training"]) for run in runs)
    return rows | {(*run, "as written"): row for run, row in zip(runs, best, strict=True)}


def table(rows: dict[tuple[Any, ...], Row], backbone: str, scenes: Sequence[str]) -> str:
    """Means over the seeds that a variant has. Gains are over the better of the input and continued training.

    Those of `half`, and of `in-loop`, which reorganises halfway through the input's steps, are over the input.
    """

    def cell(variant: str, scene: str) -> tuple[float, ...] | None:
        seeds = [seed for seed, *rest in rows if rest == [backbone, scene, variant]]
        if not seeds:
            return None
        own, given, continued = (
            {
                key: statistics.mean(rows[seed, backbone, scene, name][key] for seed in seeds)
                for key in ("psnr", "fps", "ssim", "training")
            }
            for name in (variant, "input", "continued")
        )
        bar = given["psnr"] if variant in ("half", "in-loop") else max(given["psnr"], continued["psnr"])
        return own["psnr"], own["psnr"] - bar, own["ssim"], own["training"], own["fps"] / continued["fps"]

    names = [Path(scene).parts[0] for scene in scenes]
    lines = [[backbone, *names, "Gain", "SSIM", "Training PSNR", "Frame rate"], ["---"] * (len(names) + 5)]
    for variant in ("input", *VARIANTS, "as written"):
        cells = [found for scene in scenes if (found := cell(variant, scene))]
        if len(cells) == len(scenes):
            _, gain, ssim, training, fps = map(statistics.mean, zip(*cells, strict=True))
            means = [f"{gain:+.2f}", f"{ssim:.3f}", f"{training:.2f}", f"{fps:.2f}x"]
            lines.append([variant, *(f"{found[0]:.2f}" for found in cells), *means])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--scenes", nargs="+", default=SCENES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--backbones", nargs="+", choices=get_args(Strategy), default=get_args(Strategy))
    parser.add_argument("--variants", nargs="*", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--steps", type=int, help="of every run, in place of the default")
    parser.add_argument("--budget", type=int, help="likewise")
    parser.add_argument("--input-steps", type=int, help="of the inputs, in place of --steps")
    parser.add_argument("--pixels", type=int, default=_SIZES.max_pixels, help="of a photo, at most")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--workers", type=int, default=2, help="processes, of one thread each")
    parser.add_argument("--output", type=Path, default=Path("outputs/reorg-benchmark"))
    options = parser.parse_args(arguments)

    torch.set_num_threads(1)
    options.output.mkdir(parents=True, exist_ok=True)
    (log := options.output / "rows.jsonl").touch()
    rows = {tuple(row["job"]): row for row in map(json.loads, log.read_text().splitlines())}
    _loaded.update({scene: load(options.data / scene, options.pixels) for scene in options.scenes})
    with multiprocessing.get_context("fork").Pool(options.workers) as pool, log.open("a") as file:
        for variants in (["input"], dict.fromkeys(["continued", *options.variants])):
            jobs = itertools.product(options.seeds, options.backbones, options.scenes, variants)
            for row in pool.imap_unordered(partial(measure, options), [job for job in jobs if job not in rows]):
                rows[tuple(row["job"])] = row
                print(json.dumps(row), file=file, flush=True)
        pool.close()  # Terminated, the workers would print pycolmap's stack trace.
        pool.join()
    rows = as_written({job: row for job, row in rows.items() if job[0] in options.seeds})
    print(*(table(rows, backbone, options.scenes) for backbone in options.backbones), sep="\n\n")


if __name__ == "__main__":
    main()
