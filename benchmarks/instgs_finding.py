"""What the search for repeats finds in trained splats, and what it costs.

python -m benchmarks.instgs_finding RUN [RUN ...] [--room SEED] [--marks NAME] [--pictures FOLDER]

Each RUN is a folder of `ns-train splat`. The copies are scored against the boxes in the `truth.json` beside its
capture, against the ray tracer of the demo's room, or against the model-labelled marks in `instgs_marks.json`.
With `--room`, a RUN that does not exist is first trained there, on both of the demo's walks.
The cache is empty unless NS_SPLAT_CACHE is set.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import ns_splat
from ns_instgs.finding import Repeat, Search, find_repeats
from ns_splat.align.distances import degrees_between
from ns_splat.demo.room import Room, walk
from ns_splat.demo.tracing import trace
from ns_splat.files.captures import load_photos, read_capture, write_capture
from ns_splat.files.runs import load_splat
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, lift, render, shown_weights
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.stand_ins import own_photos

MARGIN = 0.02  # metres around an object's bounds. As much is left out at their foot, where the floor is.
WHOLE = 0.95
MARKS = Path(__file__).with_name("instgs_marks.json")
MARK_RADIUS = 0.008  # of a photo's width


@dataclass(frozen=True)
class Truth:
    kinds: list[str]
    poses: list[Similarity]
    owners: np.ndarray
    """Each Gaussian's object, or -1."""
    weights: np.ndarray
    """The pixels that each Gaussian draws in the photos, which measure its part of a surface."""


def boxes_truth(capture: Path, gaussians: Gaussians[Tensor], photos: Sequence[Photo]) -> Truth:
    """A Gaussian belongs to the object whose box holds its centre."""
    path = capture.parent / "truth.json"
    truth = json.loads(path.read_text()) if path.is_file() else {}
    world_from_capture = Similarity.from_matrix(truth.get("world_from_source", {}).get(capture.name, np.eye(4)))
    means = gaussians.means.numpy() + gaussians.origin
    kinds = []
    poses = []
    owners = np.full(len(means), -1)
    for kind, entries in truth.get("instances", {}).items():
        for entry in entries:
            pose = world_from_capture.inverse() @ Similarity.from_matrix(entry["world_from_object"])
            local = pose.inverse().apply(means)
            low, high = np.array(entry["bounds"])
            owners[((local > low + MARGIN * np.array([-1, -1, 1])) & (local < high + MARGIN)).all(axis=1)] = len(kinds)
            kinds.append(kind)
            poses.append(pose)
    return Truth(kinds, poses, owners, shown_weights(gaussians, photos).numpy())


def room_truth(seed: int, gaussians: Gaussians[Tensor], photos: Sequence[Photo]) -> Truth:
    """A Gaussian belongs to the object that the ray tracer finds in most of its pixels."""
    things = Room.furnished(seed).things
    named = [index for index, thing in enumerate(things) if thing.name]
    channels = torch.zeros(len(things) + 1, dtype=torch.int64)
    channels[1 + torch.tensor(named)] = 1 + torch.arange(len(named))
    weights = torch.zeros(len(gaussians), 1 + len(named))
    for photo in photos:
        camera = photo.camera
        labels = channels[torch.from_numpy(trace(things, camera).labels).long()].view(camera.height, camera.width)
        weights += lift(gaussians, camera, torch.eye(1 + len(named))[labels])
    kinds = [things[index].name for index in named]
    poses = [things[index].world_from_thing for index in named]
    return Truth(kinds, poses, weights.argmax(dim=1).numpy() - 1, weights.sum(dim=1).numpy())


def train_room(seed: int, run: Path) -> None:
    """Trains the demo's room from both walks, with as many Gaussians as the demo gives `instgs`."""
    room = Room.furnished(seed)
    cameras = walk(-1, 33) + walk(1, 33)
    photos = [Photo(f"{index:02d}.png", camera, room.rgb(camera)) for index, camera in enumerate(cameras)]
    capture = run.with_name(f"{run.name}-capture")
    write_capture(capture, [photo for photo in photos if photo not in photos[::8]], photos[::8])
    trained = ns_splat.run(data=capture, output_dir=capture / "runs", budget=30_000, max_num_iterations=2000)
    run.symlink_to(trained.folder.resolve())


def scores(repeats: Sequence[Repeat], truth: Truth) -> list[str]:
    """A line for each repeat, and one for all the true copies."""
    surfaces = np.bincount(truth.owners + 1, truth.weights, 1 + len(truth.kinds))
    best = np.zeros(len(truth.kinds))
    lines = []
    for repeat in repeats:
        rows = [copy.rows.numpy(force=True) for copy in repeat.copies]
        held = np.array([np.bincount(truth.owners[some] + 1, truth.weights[some], len(surfaces)) for some in rows])
        found = held.argmax(axis=1) - 1
        kinds = Counter(truth.kinds[index] if index >= 0 else "unlisted" for index in found)
        if len(kinds) > 1 or found.min() < 0 or len(set(found)) < len(found):
            lines.append(f"{len(rows)} copies that are not those of one listed object: {dict(kinds)}")
            continue
        own = held[np.arange(len(rows)), found + 1]
        shares = own / surfaces[found + 1]
        best[found] = np.maximum(best[found], shares)
        frames = [
            truth.poses[i].inverse() @ one.world_from_template for i, one in zip(found, repeat.copies, strict=True)
        ]
        degrees = max(degrees_between(frames[0], frame) for frame in frames)
        lines.append(
            f"{len(rows)} {truth.kinds[found[0]]}: {shares.mean():.1%} of the surface (least {shares.min():.1%}), "
            f"{1 - own.sum() / held.sum():.1%} of something else, turned by at most {degrees:.1f} degrees"
        )
    repeated = np.array([truth.kinds.count(kind) > 1 for kind in truth.kinds])
    return [*lines, f"{(best[repeated] >= WHOLE).sum()} of {repeated.sum()} copies are whole in one instance"]


def marked_scores(name: str, repeats: Sequence[Repeat], gaussians: Gaussians[Tensor], capture: Path) -> list[str]:
    """A marked copy is found if one instance draws most of the pixels around its mark."""
    cameras = {Path(shot.name).stem: shot.camera for shot in read_capture(capture).shots}
    owners = torch.zeros(len(gaussians), dtype=torch.int64)
    copies = [(number, copy) for number, repeat in enumerate(repeats) for copy in repeat.copies]
    for index, (_, copy) in enumerate(copies, start=1):
        owners[copy.rows] = index
    kinds: list[Counter[str]] = [Counter() for _ in repeats]
    lines = []
    for kind, by_photo in json.loads(MARKS.read_text())["scenes"][name].items():
        marks = [(cameras[photo], place) for photo, places in by_photo.items() for place in places]
        drawn = [owners.bincount(_around(gaussians, *mark)) for mark in marks]
        found = {int(weights.argmax()) for weights in drawn} - {0}
        for index in found:
            kinds[copies[index - 1][0]][kind] += 1
        lines.append(f"{kind}: {len(found)} of {len(marks)} marked copies have an instance of their own")
    return [*(f"{len(one.copies)} copies, marked {dict(own)}" for one, own in zip(repeats, kinds, strict=True)), *lines]


def _around(gaussians: Gaussians[Tensor], camera: Camera, place: Sequence[float]) -> Tensor:
    """Each Gaussian's weight around a place, which is given in shares of the photo's sides."""
    x = torch.arange(camera.width) - place[0] * camera.width
    y = torch.arange(camera.height)[:, None] - place[1] * camera.height
    return lift(gaussians, camera, (torch.hypot(x, y) < MARK_RADIUS * camera.width).float()[..., None])[:, 0]


def draw_removals(repeats: Sequence[Repeat], gaussians: Gaussians[Tensor], photos: Sequence[Photo], to: Path) -> None:
    """For each repeat, a picture of the scene, of its first copy alone, and of what that leaves behind."""
    to.mkdir(parents=True, exist_ok=True)
    for number, repeat in enumerate(repeats, start=1):
        own = torch.zeros(len(gaussians), dtype=torch.bool).index_fill(0, repeat.copies[0].rows, True)
        camera = max(photos, key=lambda photo: float(shown_weights(gaussians, [photo])[own].clamp(max=2).sum())).camera
        parts = [render(part, camera, torch.ones(3)).image for part in (gaussians, gaussians[own], gaussians[~own])]
        Image.fromarray(as_bytes(torch.cat(parts, dim=1))).save(to / f"{number}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--room", type=int, help="the seed of the demo's room that the runs show")
    parser.add_argument("--marks", choices=json.loads(MARKS.read_text())["scenes"], help="the scene that they show")
    parser.add_argument("--pictures", type=Path, help="a folder for pictures in which a copy is taken away")
    parser.add_argument("--bare", action="store_true", help="search the splat's own renders, and not its photos")
    parser.add_argument("--pixels", type=int, default=400_000, help="the most in a photo")
    parser.add_argument("--prompt")
    parser.add_argument("--detector", default=Search.detector)
    given = parser.parse_args()
    for run in given.runs:
        if given.room is not None and not run.exists():
            train_room(given.room, run)
        source = load_splat(run)
        if source.capture is None:
            parser.error(f"{run} has no capture")
        gaussians = source.gaussians.to("cpu")
        photos = load_photos(read_capture(source.capture).split(source.holdout or 0)[0], given.pixels)
        searched = own_photos(gaussians, "the splat")[0] if given.bare else photos
        started = time.process_time()
        repeats = find_repeats(gaussians, searched, Search(given.prompt, detector=given.detector))
        print(f"{source.capture}: {len(repeats)} repeats in {time.process_time() - started:.0f} s of CPU time")
        if given.marks:
            lines = marked_scores(given.marks, repeats, gaussians, source.capture)
        elif given.room is not None:
            lines = scores(repeats, room_truth(given.room, gaussians, photos))
        else:
            lines = scores(repeats, boxes_truth(source.capture, gaussians, photos))
        print(*(f"  {line}" for line in lines), sep="\n", flush=True)
        if given.pictures:
            draw_removals(repeats, gaussians, photos, given.pictures / run.name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("NS_SPLAT_CACHE", cache)
        main()
