"""What the search for repeats finds in trained splats, and what it costs.

python benchmarks/instgs_finding.py RUN [RUN ...] [--bare]

Each RUN is a folder of `ns-train splat`. Where a `truth.json` beside its capture lists instances, the copies are
scored against them. The cache is empty unless NS_SPLAT_CACHE is set.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from ns_instgs.finding import Repeat, Search, find_repeats
from ns_splat.align.distances import degrees_between
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.runs import load_splat
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.stand_ins import own_photos

MARGIN = 0.02  # metres around an object's bounds. As much is left out at their foot, where the floor is.

Instance = tuple[str, Similarity]


def true_instances(capture: Path, means: np.ndarray) -> tuple[list[Instance], np.ndarray]:
    """The instances, and the one whose bounds hold each Gaussian, or -1."""
    path = capture.parent / "truth.json"
    truth = json.loads(path.read_text()) if path.is_file() else {}
    world_from_capture = Similarity.from_matrix(truth.get("world_from_source", {}).get(capture.name, np.eye(4)))
    instances, owners = [], np.full(len(means), -1)
    for kind, entries in truth.get("instances", {}).items():
        for entry in entries:
            pose = world_from_capture.inverse() @ Similarity.from_matrix(entry["world_from_object"])
            local, (low, high) = pose.inverse().apply(means), np.array(entry["bounds"])
            owners[((local > low + MARGIN * np.array([-1, -1, 1])) & (local < high + MARGIN)).all(axis=1)] = len(
                instances
            )
            instances.append((kind, pose))
    return instances, owners


def scored(repeat: Repeat, instances: list[Instance], owners: np.ndarray) -> str:
    rows = [copy.rows.numpy(force=True) for copy in repeat.copies]
    found = [Counter(owners[some]).most_common(1)[0][0] for some in rows]
    kinds = {instances[index][0] if index >= 0 else None for index in found}
    if len(kinds) > 1 or None in kinds or len(set(found)) < len(found):
        return f"WRONG: {kinds}"
    right = sum((owners[some] == index).sum() for some, index in zip(rows, found, strict=True))
    frames = [
        instances[i][1].inverse() @ copy.world_from_template for i, copy in zip(found, repeat.copies, strict=True)
    ]
    degrees = sorted(round(degrees_between(frames[0], frame), 1) for frame in frames[1:])
    return (
        f"{instances[found[0]][0]}, of {sum(kind in kinds for kind, _ in instances)}; "
        f"precision {right / sum(map(len, rows)):.1%}, recall {right / np.isin(owners, found).sum():.1%}; "
        f"degrees off {degrees}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--bare", action="store_true", help="search the splat's own renders, and not its photos")
    parser.add_argument("--pixels", type=int, default=400_000, help="the most in a photo")
    parser.add_argument("--prompt")
    parser.add_argument("--detector", default=Search.detector)
    given = parser.parse_args()
    for run in given.runs:
        source = load_splat(run)
        if source.capture is None:
            parser.error(f"{run} has no capture")
        gaussians, shots = source.gaussians.to("cpu"), read_capture(source.capture).split(source.holdout or 0)[0]
        photos = own_photos(gaussians, "the splat")[0] if given.bare else load_photos(shots, given.pixels)
        started = time.process_time()
        repeats = find_repeats(gaussians, photos, Search(given.prompt, detector=given.detector))
        print(f"{source.capture}: {len(repeats)} repeats in {time.process_time() - started:.0f} s of CPU time")
        instances, owners = true_instances(source.capture, source.gaussians.means + gaussians.origin)
        for repeat in repeats:
            share = sum(len(copy.rows) for copy in repeat.copies) / len(gaussians)
            score = scored(repeat, instances, owners) if instances else ""
            print(f"  {len(repeat.copies)} copies, {share:.1%} of the Gaussians. {score}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("NS_SPLAT_CACHE", cache)
        main()
