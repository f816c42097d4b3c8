"""Trains on one path through a scene and scores from another, as rows of a Markdown table and sheets of pictures."""

from __future__ import annotations

import json
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro
from PIL import Image
from torch import Tensor

import ns_splat
from benchmarks.other_path_masks import masked
from benchmarks.other_path_splits import MAX_PIXELS, SPLITS, Split
from benchmarks.running import BIN, measure
from ns_splat.files.captures import load_photos, read_capture, write_capture
from ns_splat.files.splats import read_splat
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training.scoring import decibels

OURS = BIN / "ns-train"
_LEAST_SEEN = 0.1  # A photo of which training saw less is not scored.
_SHEET_COLUMNS, _SHEET_WIDTH = 4, 480


def main(
    splits: tuple[str, ...] = tuple(SPLITS),
    seeds: tuple[int, ...] = (0, 1, 2),
    trainers: dict[str, Path] | None = None,
    runs: Path = Path("outputs/other-path"),
) -> None:
    """Scores each trainer's default splats where the training photos saw the surface, after one gain per channel.

    Args:
        splits: The scenes.
        seeds: The figures are means over these.
        trainers: Names and `ns-train` commands, such as `old /path/to/ns-train`. By default the installed one.
        runs: Where the runs and the sheets are kept. Runs that are there already are not trained again.
    """
    print("| Split | Trainer | Other path | Its worst view | Own path | CPU seconds |")
    print("|---" * 6 + "|")
    for name in splits:
        folder = runs.resolve() / name
        split = SPLITS[name](folder / "capture")
        other, own = scored_photos(split, folder)
        shown = []
        for trainer, command in (trainers or {"ours": OURS}).items():
            splats, seconds = zip(
                *(trained(command, split.capture, folder / trainer, seed) for seed in seeds), strict=True
            )
            scores = np.mean([[psnr(splat, photo, split.exact) for photo in other] for splat in splats], axis=0)
            on_path = statistics.mean(psnr(splat, photo, split.exact) for splat in splats for photo in own)
            figures = f"{scores.mean():.2f} | {scores.min():.1f} | {on_path:.2f} | {statistics.mean(seconds):.0f}"
            print(f"| {name} | {trainer} | {figures} |", flush=True)
            shown.append(splats[0])
        sheet(shown, evenly_spaced(other, _SHEET_COLUMNS)).save(folder / "sheet.jpg")


def trained(command: Path, capture: Path, folder: Path, seed: int, *flags: object) -> tuple[Gaussians[Tensor], float]:
    """The result of `ns-train splat`, and the CPU seconds that it took."""
    usage = folder / f"{seed}.json"
    if not usage.exists():
        place = ["--output-dir", folder.parent, "--experiment-name", folder.name, "--timestamp", seed]
        used = measure(
            command, "splat", "--data", capture, "--machine.seed", seed, "--vis", "tensorboard", *place, *flags
        )
        usage.write_text(json.dumps(used.cpu_seconds))
    return read_splat(folder / "splat" / str(seed) / "splat.ply").to("cpu"), json.loads(usage.read_text())


def scored_photos(split: Split, folder: Path) -> tuple[list[Photo], list[Photo]]:
    """The photos of the other path and the held-out ones of the own, masked to what two training photos saw."""
    training, held_out = (load_photos(shots, MAX_PIXELS) for shots in read_capture(split.capture).split(8))
    if split.other[0].mask is not None:
        return split.other, held_out
    reference = folder / "reference.ply"
    if not reference.exists():
        both = [*evenly_spaced(training, 48), *evenly_spaced(held_out, 8), *split.other]
        write_capture(folder / "both", [replace(photo, name=str(index)) for index, photo in enumerate(both)])
        sizes = {"max_pixels": 100_000, "budget": "50000", "max_num_iterations": 2000}
        ns_splat.run(data=folder / "both", holdout=0, output=reference, output_dir=folder, **sizes)
    geometry = read_splat(reference).to("cpu")
    other, own = (masked(photos, training, geometry, views=2) for photos in (split.other, evenly_spaced(held_out, 8)))
    return [photo for photo in other if photo.mask.mean() > _LEAST_SEEN], own


@torch.no_grad()
def psnr(splat: Gaussians[Tensor], photo: Photo, exact: bool = False) -> float:
    """On the pixels that the photo shows. Unless its exposure is `exact`, the render is first made as bright."""
    shown = torch.from_numpy(photo.shown)
    wanted = torch.from_numpy(photo.rgb)[shown] / 255
    found = render(splat, photo.camera).image[shown].clamp(0, 1)
    if not exact:
        found = (found * wanted.sum(dim=0) / found.sum(dim=0).clamp_min(1e-6)).clamp(0, 1)
    return decibels(float((found - wanted).square().mean()))


@torch.no_grad()
def sheet(splats: Sequence[Gaussians[Tensor]], photos: Sequence[Photo]) -> Image.Image:
    """The photos, dimmed where they are not scored, and below them each splat over black and over white."""
    rows = [[np.where(photo.shown[..., None], photo.rgb, photo.rgb // 3) for photo in photos]]
    for splat in splats:
        for background in (torch.zeros(3), torch.ones(3)):
            rows.append([as_bytes(render(splat, photo.camera, background).image) for photo in photos])
    picture = Image.fromarray(np.vstack([np.hstack(row) for row in rows]))
    width = _SHEET_WIDTH * len(photos)
    return picture.resize((width, picture.height * width // picture.width))


if __name__ == "__main__":
    tyro.cli(main)
