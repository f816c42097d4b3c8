"""How soon `ns-train splat` reaches a peer's held-out PSNR, both on the CPU.

    python -m benchmarks.time_to_quality PEER

PEER is OpenSplat's program, which gets ten minutes, or an installed checkout of 0.4.0, which runs with its defaults.
That version continues surfaces past the photos' edges, which raises its score, so beside it ours does too.
The peer's result is kept in `--runs`, and is not measured again.
"""

from __future__ import annotations

import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import tyro

from benchmarks.other_path_splits import MAX_PIXELS
from benchmarks.running import BIN, DATA, Usage, measure, train
from ns_splat.files.captures import find_points, load_photos, read_capture
from ns_splat.files.splats import read_splat
from ns_splat.training.scoring import psnr
from tests.scenes import write_capture

SCENES = ("fountain", "fox", "office/whole", "castle/whole", "hall/whole")
_PROBES = (2, 14)  # steps


def opensplat_run(program: Path, scene: Path, folder: Path, seconds: float) -> dict[str, float]:
    """With its defaults, on the pixels and points that we train on, for as many steps as fill the time."""
    capture = read_capture(scene)
    training, held_out = (load_photos(shots, MAX_PIXELS) for shots in capture.split(8))
    points = capture.points or find_points(training)
    if not (folder / "capture").exists():
        lossless = [replace(photo, name=f"{index}.png") for index, photo in enumerate(training)]
        write_capture(folder / "capture", lossless, points)
        listing = folder / "capture" / "transforms.json"
        listing.write_text(json.dumps(json.loads(listing.read_text()) | {"camera_model": "OPENCV"}))

    def run(steps: int) -> Usage:
        return measure(program, folder / "capture", "--cpu", "-n", steps, "-o", folder / "peer.ply")

    short, long = (run(steps).seconds for steps in _PROBES)
    steps = round(_PROBES[0] + (seconds - short) * (_PROBES[1] - _PROBES[0]) / (long - short))
    used = run(steps).cpu_seconds
    return {"steps": steps, "seconds": used, "psnr": psnr(read_splat(folder / "peer.ply").to("cpu"), held_out)}


def splat_run(programs: Path, scene: Path, folder: Path, *flags: object) -> dict[str, float]:
    """The `ns-train splat` among these programs, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NS_SPLAT_CACHE"] = cache
        flags = ("--data", scene, "--machine.device-type", "cpu", *flags)
        _, report, usage = train(folder.parent, folder.name, "splat", *flags, programs=programs)
    score = report["scores"]["held_out"]["result"]["psnr"]
    return {"steps": report["steps"], "seconds": usage.cpu_seconds, "psnr": score}


def main(
    peer: Path,
    /,
    scenes: tuple[str, ...] = SCENES,
    shares: tuple[float, ...] = (0.125, 0.25, 0.35, 0.5, 0.7, 1),
    seconds: float = 600,
    data: Path = DATA,
    runs: Path = Path("outputs/time-to-quality"),
) -> None:
    """Gives `ns-train splat` each of the `shares` of the peer's steps, until a run reaches it. Start-up counts."""
    print("| Scene | The peer's steps | CPU s | PSNR | Our steps | CPU s | PSNR | Sooner |\n" + "|---" * 8 + "|")
    for scene in scenes:
        folder = runs / peer.name / Path(scene).parts[0]
        if not (stored := folder / "peer.json").exists():
            if peer.is_dir():
                theirs = splat_run(peer / ".venv/bin", data / scene, folder / "peer")
            else:
                theirs = opensplat_run(peer, data / scene, folder, seconds)
            stored.write_text(json.dumps(theirs))
        theirs = json.loads(stored.read_text())
        for share in shares:
            flags = "--max-num-iterations", round(share * theirs["steps"]), "--pipeline.model.rim", peer.is_dir()
            ours = splat_run(BIN, data / scene, folder / f"{share:g}", *flags)
            if reached := ours["psnr"] >= theirs["psnr"]:
                break
        sooner = f"{theirs['seconds'] / ours['seconds']:.1f}x" if reached else "not reached"
        both = (f"{run['steps']} | {run['seconds']:.0f} | {run['psnr']:.2f}" for run in (theirs, ours))
        print(f"| {folder.name} | {' | '.join(both)} | {sooner} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
