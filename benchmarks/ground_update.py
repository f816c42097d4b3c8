"""`ground --update`: what the old views lose, and how the new views compare with a splat of their own."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from PIL import Image
from torch import Tensor

import ns_ground
from benchmarks.graphreg_inputs import INPUTS, Inputs
from benchmarks.ground_inputs import heading, row
from benchmarks.running import DATA
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.splats import read_splat
from ns_splat.job.views import HOLDOUT
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.training import scoring

PIXELS = 500_000


@dataclass(frozen=True)
class Case:
    old: str
    new: str
    bare: bool = False


CASES = {
    "new parts": Case("castle/part_a", "castle/part_b"),
    "new parts, bare": Case("castle/part_a", "castle/part_b", bare=True),
    "closer": Case("courtyard/yard", "courtyard/entry"),
    "closer, bare": Case("courtyard/yard", "courtyard/entry", bare=True),
    "dusk": Case("hall/part_a", "hall/west"),
    "dusk, bare": Case("hall/part_a", "hall/west", bare=True),
}


def main(cases: tuple[str, ...] = tuple(CASES), steps: int | None = None, inputs: Inputs = INPUTS) -> None:
    """Each update's folder gets `pictures.png`."""
    heading("Case", "Old views", "After", "New views", "After", "Their own splat", "Unchanged", "Gaussians", "CPU s")
    for name in cases:
        case = CASES[name]
        old, own = inputs.path(case.old), inputs.path(case.new)
        started = time.process_time()
        result = ns_ground.run(
            reference=old / "splat.ply" if case.bare else old,
            collections=[DATA / case.new],
            update=True,
            holdout=HOLDOUT,
            max_num_iterations=steps,
            output_dir=inputs.runs / "updates",
            experiment_name=name.replace(", ", "-").replace(" ", "-"),
        )
        seconds = time.process_time() - started
        before = read_splat(old / "splat.ply").to("cpu")
        after = result.gaussians
        old_photos = _held_out(old)
        new_photos = load_photos(read_capture(result.model).split(HOLDOUT)[1], PIXELS)
        psnrs = [scoring.psnr(before, old_photos), scoring.psnr(after, old_photos)]
        psnrs += [_psnr_in_any_light(splat, new_photos) for splat in (before, after)]
        psnrs.append(_psnr_in_any_light(read_splat(own / "splat.ply").to("cpu"), _held_out(own)))
        unchanged = result.report["update"]["unchanged_gaussians"] / len(before)
        row(name, *(f"{psnr:.2f}" for psnr in psnrs), f"{unchanged:.0%}", f"{len(after):,}", f"{seconds:.0f}")
        _draw(result.folder / "pictures.png", before, after, old_photos[-2:] + new_photos[-2:])


def _held_out(run: Path) -> list[Photo]:
    report = json.loads((run / "report.json").read_text())
    shots = read_capture(Path(report["capture"])).shots
    return load_photos([shot for shot in shots if shot.name in report["held_out_photos"]], PIXELS)


def _psnr_in_any_light(gaussians: Gaussians[Tensor], photos: Sequence[Photo]) -> float:
    """After one gain for each channel, as the result has the reference's light and the photos have their own."""
    return scoring.means(scoring.figures(gaussians, photos))["psnr_exposure_matched"]


def _draw(path: Path, before: Gaussians[Tensor], after: Gaussians[Tensor], photos: Sequence[Photo]) -> None:
    """A row for each photo: the reference, the result and the photo."""
    rows = [
        [*(as_bytes(render(splat, photo.camera).image) for splat in (before, after)), photo.rgb] for photo in photos
    ]
    Image.fromarray(np.vstack([np.hstack(pictures) for pictures in rows])).save(path)


if __name__ == "__main__":
    tyro.cli(main)
