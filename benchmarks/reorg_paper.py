"""ReorgGS as its authors run it, on a small `bonsai`: python -m benchmarks.reorg_paper"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import tyro
from torch import Tensor

from benchmarks.running import DATA
from ns_reorg.reorganise import reorganise
from ns_reorg.standard import STANDARD, StandardFit
from ns_splat.files.captures import find_points, load_photos, read_capture
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training import scoring
from ns_splat.training.course import Course, Stage
from ns_splat.training.seeding import seed_gaussians
from ns_splat.training.targets import Targets

_FROM_SEEDS = replace(STANDARD, bands_from=(1 / 30, 2 / 30, 3 / 30))
_FIXED = replace(STANDARD, densify_until=0.0)


def isotropic(gaussians: Gaussians[Tensor], count: int) -> Gaussians[Tensor]:
    new = reorganise(gaussians, count)
    radii = 0.5 * (2 * new.log_scales).exp().mean(dim=1, keepdim=True).log()
    return replace(new, log_scales=radii.repeat(1, 3))


def by_volume(gaussians: Gaussians[Tensor], count: int) -> Gaussians[Tensor]:
    weights = gaussians.logit_opacities.sigmoid() * gaussians.log_scales.double().sum(dim=1).exp()
    return reorganise(gaussians, count, weights=weights)


def opacity_reset(gaussians: Gaussians[Tensor], count: int) -> Gaussians[Tensor]:
    logits = torch.full_like(gaussians.logit_opacities, 0.01).logit()
    return replace(gaussians.map(Tensor.clone), logit_opacities=logits)


_STARTS = {
    "continued": None,
    "paper": reorganise,
    "isotropic": isotropic,
    "3-neighbours": partial(reorganise, neighbours=3),
    "by-volume": by_volume,
    "opacity-reset": opacity_reset,
}
VARIANTS = {
    **{name: Stage(name, STANDARD, prepare=start, fit=StandardFit) for name, start in _STARTS.items()},
    "no-densification": Stage("paper", _FIXED, prepare=reorganise, fit=StandardFit),
    "nor-black": Stage("paper", _FIXED, prepare=reorganise),
}
"""The last one trains as `splat` does: over random colours, with exposure and limits on sizes."""


def main(
    rows: tuple[str, ...] = ("continued:30000", "paper:30000", "paper:2000", "no-densification:2000", "nor-black:2000"),
    capture: Path = DATA / "bonsai",
    pixels: int = 17_000,
    budget: int = 14_000,
    input_steps: int = 30_000,
    runs: Path = Path("outputs/reorg-paper"),
) -> None:
    """Trains an input by standard 3DGS, takes it further in each way, and prints rows of a Markdown table.

    Args:
        rows: Each is a variant and its further steps.
        capture: Every eighth photo is held out.
        pixels: Of a photo. By default a Gaussian has as many as in standard 3DGS's `bonsai`.
        budget: The Gaussians of every splat.
        input_steps: The steps of the input.
        runs: Where the splats are kept. Those that are there already are not trained again.
    """
    training, held_out = (load_photos(shots, pixels) for shots in read_capture(capture).split(8))
    runs.mkdir(parents=True, exist_ok=True)

    def trained(name: str, start: Gaussians[Tensor] | None, stage: Stage, steps: int) -> Gaussians[Tensor]:
        path = runs / f"{name}-{steps}.ply"
        if not path.exists():
            start = start or seed_gaussians(find_points(training), training, budget // 2, 0)
            course = Course(start, Targets(training, torch.device("cpu"), 0), [stage], steps, budget)
            write_splat(course.run(), path)
        return read_splat(path).to("cpu")

    def show(name: str, steps: int, splat: Gaussians[Tensor]) -> None:
        scores = scoring.means(scoring.figures(splat, held_out))
        faded = float((splat.logit_opacities.sigmoid() < 1 / 255).float().mean())
        seen = f"{scoring.psnr(splat, evenly_spaced(training, 64)):.2f}"
        figures = f"{scores['psnr']:.2f} | {scores['ssim']:.3f} | {faded:.0%}"
        print(f"| {name} | {steps:,} | {seen} | {figures} |", flush=True)

    print("| Splat | Steps | Training PSNR | Held-out PSNR | SSIM | Faded |")
    print("|---" * 6 + "|")
    given = trained("input", None, Stage("input", _FROM_SEEDS, fit=StandardFit), input_steps)
    show("input", input_steps, given)
    for name, steps in (row.split(":") for row in rows):
        show(name, int(steps), trained(name, given, VARIANTS[name], int(steps)))


if __name__ == "__main__":
    tyro.cli(main)
