"""How soon `ns-train splat` reaches the held-out PSNR of a ten-minute run of OpenSplat, both on the CPU.

    python -m benchmarks.time_to_quality PATH_TO_OPENSPLAT

Run it on a quiet machine. The peer's result is kept in `--runs`, and is not measured again.
"""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import tyro

from benchmarks.other_path_splits import MAX_PIXELS
from benchmarks.running import DATA, measure, train
from ns_splat.files.captures import find_points, load_photos, read_capture
from ns_splat.files.splats import read_splat
from ns_splat.training.scoring import psnr
from tests.scenes import write_capture

SCENES = ("fountain", "fox", "office/whole", "castle/whole", "hall/whole")
_PROBES = (2, 14)  # steps


def peer_run(program: Path, scene: Path, folder: Path, seconds: float) -> dict[str, float]:
    """With its defaults, on the pixels and points that we train on, for as many steps as fill the time."""
    capture = read_capture(scene)
    training, held_out = (load_photos(shots, MAX_PIXELS) for shots in capture.split(8))
    points = capture.points or find_points(training)
    if not (folder / "capture").exists():
        lossless = [replace(photo, name=f"{index}.png") for index, photo in enumerate(training)]
        write_capture(folder / "capture", lossless, points)
        listing = folder / "capture" / "transforms.json"
        listing.write_text(json.dumps(json.loads(listing.read_text()) | {"camera_model": "OPENCV"}))

    def run(steps: int) -> float:
        return measure(program, folder / "capture", "--cpu", "-n", steps, "-o", folder / "peer.ply").seconds

    short, long = map(run, _PROBES)
    steps = round(_PROBES[0] + (seconds - short) * (_PROBES[1] - _PROBES[0]) / (long - short))
    return {"steps": steps, "seconds": run(steps), "psnr": psnr(read_splat(folder / "peer.ply").to("cpu"), held_out)}


def main(
    opensplat: Path,
    /,
    scenes: tuple[str, ...] = SCENES,
    steps: tuple[int, ...] = (100, 200, 400, 800, 1600, 3200),
    seconds: float = 600,
    data: Path = DATA,
    runs: Path = Path("outputs/time-to-quality"),
) -> None:
    """Gives `ns-train splat` each of the `steps` in turn, until a run reaches the peer. Start-up counts."""
    print("| Scene | OpenSplat's steps | Seconds | PSNR | Our steps | Seconds | PSNR | Sooner |\n" + "|---" * 8 + "|")
    for scene in scenes:
        name = Path(scene).parts[0]
        if not (stored := runs / name / "peer.json").exists():
            stored.write_text(json.dumps(peer_run(opensplat, data / scene, runs / name, seconds)))
        peer = json.loads(stored.read_text())
        for count in steps:
            flags = ["--data", data / scene, "--machine.device-type", "cpu", "--max-num-iterations", count]
            _, report, usage = train(runs, name, "splat", *flags)
            if reached := (score := report["scores"]["held_out"]["result"]["psnr"]) >= peer["psnr"]:
                break
        sooner = f"{peer['seconds'] / usage.seconds:.1f}x" if reached else "not reached"
        theirs = f"{peer['steps']} | {peer['seconds']:.0f} | {peer['psnr']:.2f}"
        print(f"| {name} | {theirs} | {count} | {usage.seconds:.1f} | {score:.2f} | {sooner} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
