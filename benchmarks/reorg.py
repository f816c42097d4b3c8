"""`reorg` with photos, at full size, on its own path and on another: python -m benchmarks.reorg"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import tyro
from torch import Tensor

from benchmarks import other_path
from benchmarks.other_path_masks import masked
from benchmarks.other_path_splits import MAX_PIXELS, SPLITS
from benchmarks.running import DATA
from ns_reorg import plan
from ns_reorg.guard import predicted_gain
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene.frame_rate import frame_rates
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training import scoring
from ns_splat.training.course import Course
from ns_splat.training.defaults import allowance
from ns_splat.training.targets import Targets
from shared_cuda import morton_order

VARIANTS = {"continued": (0, 1.0), "reorg": (1, 1.0), "half": (1, 0.5), "quarter": (1, 0.25)}
"""The rounds of each, and its share of the input's Gaussians."""
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Case:
    """An input with its photos."""

    given: Gaussians[Tensor]
    training: Sequence[Photo]
    held_out: Sequence[Photo]
    other: Sequence[Photo] = ()
    exact: bool = False

    def scores(self, splat: Gaussians[Tensor]) -> np.ndarray:
        """The PSNR on the held-out photos, on the other path and on the training photos."""
        own, other = (
            np.mean([other_path.psnr(splat, photo, self.exact) for photo in photos] or np.nan)
            for photos in (self.held_out, self.other)
        )
        return np.array([own, other, scoring.psnr(splat, evenly_spaced(self.training, 8))])


def main(
    scenes: tuple[str, ...] = ("courtyard", "room", "fountain", "opensplat"),
    variants: tuple[str, ...] = tuple(VARIANTS),
    runs: Path = Path("outputs/other-path"),
) -> None:
    """Prints each result's gains over its input as rows of a Markdown table, beside the gain that the guard predicts.

    Args:
        scenes: Splits of `benchmarks.other_path`, whose default splat is the input, or OpenSplat's `fountain`.
        variants: `continued`, `reorg`, `half` or `quarter`, with default steps and before the guard. `TRAINER/SEED`
            names another run of `benchmarks.other_path`, to test the guard on.
        runs: Where the splats and the sheets are kept. Those that are there already are not trained again.
    """
    print("| Input | Result | Held out | Other path | Training photos | Predicted | Frame rate |")
    print("|---" * 7 + "|")
    for scene in scenes:
        folder = runs.resolve() / scene
        folder.mkdir(parents=True, exist_ok=True)
        case = opensplat(folder.parent / "fountain") if scene == "opensplat" else split_case(scene, folder)
        base = case.scores(case.given)
        splats = [case.given]
        for variant in variants:
            splat = result(case, variant, folder)
            gains = " | ".join(f"{gain:+.2f}" for gain in case.scores(splat) - base)
            predicted = predicted_gain(case.given, splat, case.training)
            rates = frame_rates({"own": splat, "input": case.given}, [photo.camera for photo in case.held_out])
            guard = f"{predicted.decibels:+.2f} ± {predicted.uncertainty:.2f}"
            print(f"| {scene} | {variant} | {gains} | {guard} | {rates['own'] / rates['input']:.2f}x |", flush=True)
            splats.append(splat)
        other_path.sheet(splats, evenly_spaced(case.other or case.held_out, 4)).save(folder / "reorg.jpg")


def split_case(name: str, folder: Path) -> Case:
    split = SPLITS[name](folder / "capture")
    other, own = other_path.scored_photos(split, folder)
    given = other_path.trained(other_path.OURS, split.capture, folder / "ours", 0)[0]
    return Case(given, load_photos(read_capture(split.capture).split(8)[0], MAX_PIXELS), own, other, split.exact)


def opensplat(folder: Path) -> Case:
    """`folder` is that of the split `fountain`, whose reference says what two training photos saw."""
    other_path.scored_photos(SPLITS["fountain"](folder / "capture"), folder)
    reference = read_splat(folder / "reference.ply").to(_CPU)
    training, held_out = (load_photos(shots, MAX_PIXELS) for shots in read_capture(DATA / "fountain").split(8))
    given = read_splat(DATA / "fountain/opensplat.ply").to(_CPU)
    return Case(given, training, masked(held_out, training, reference, views=2))


def result(case: Case, variant: str, folder: Path) -> Gaussians[Tensor]:
    if variant not in VARIANTS:
        trainer, seed = variant.split("/")
        return read_splat(folder / trainer / "splat" / seed / "splat.ply").to(_CPU)
    path = folder / f"{variant}.ply"
    if not path.exists():
        rounds, share = VARIANTS[variant]
        budget = round(share * len(case.given))
        steps = allowance(_CPU).steps([photo.camera for photo in case.training], budget)
        start = case.given[morton_order(case.given.means)]
        stages = plan.stages(rounds, photos=case.training)
        write_splat(Course(start, Targets(case.training, _CPU, 0), stages, steps, budget).run(), path)
    return read_splat(path).to(_CPU)


if __name__ == "__main__":
    tyro.cli(main)
