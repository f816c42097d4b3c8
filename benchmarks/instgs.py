"""`ns-train instgs` beside `ns-train splat`: quality, sizes, frame times, another path, and the ablation."""

from __future__ import annotations

import argparse
import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import other_path_splits
from benchmarks.other_path import psnr, sheet
from benchmarks.running import DATA, train
from ns_instgs.course import FINE_TUNE, InstancingCourse
from ns_instgs.finding import Copy, Repeat
from ns_instgs.templates.merging import seen_in
from ns_instgs.templates.options import FineTuneOptions
from ns_splat.demo.room import Room
from ns_splat.demo.tracing import trace
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.inputs import INSTANCED
from ns_splat.files.runs import load_scene, load_splat
from ns_splat.files.splats import read_scene, write_splat
from ns_splat.scene.blocks import together
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere, typical_size
from ns_splat.scene.frame_rate import frame_rates
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene, Template
from ns_splat.scene.levels import held_bytes
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import parameters_of, render, view_of
from ns_splat.scene.similarity import Similarity
from ns_splat.training.course import Course, Stage
from ns_splat.training.defaults import allowance
from ns_splat.training.scoring import decibels
from ns_splat.training.targets import Targets
from shared_cuda import rasterise

CPU = torch.device("cpu")
PARTS = ("sizes", "frames", "thousand", "plain", "equal-memory", "ablation", "other-path")
Scene = Gaussians[Tensor] | InstancedScene[Tensor]


@dataclass
class Case:
    """A finished run, with its input, the repeats that it found, and its photos."""

    folder: Path
    report: dict[str, Any]
    before: Gaussians[Tensor]
    scene: InstancedScene[Tensor]
    repeats: list[Repeat]
    targets: Targets
    held_out: list[Photo]

    @staticmethod
    def of(folder: Path, splat: Path) -> Case:
        source = load_splat(splat)
        training, held_out = (
            load_photos(part, allowance(CPU).max_pixels) for part in read_capture(source.capture).split(8)
        )
        fit = torch.load(next(folder.glob("nerfstudio_models/*.ckpt")), CPU)["course"]["fit"]
        world = Similarity(translation=source.gaussians.origin)
        repeats = [
            Repeat(
                [
                    Copy(rows, world @ Similarity.from_matrix(pose.numpy()))
                    for rows, pose in zip(each["rows"], each["poses"], strict=True)
                ],
                "",
            )
            for each in (fit["shared"] if fit else [])
        ]
        scenes = source.gaussians.to(CPU), load_scene(folder).to(CPU)
        return Case(folder, read_report(folder), *scenes, repeats, Targets(training, CPU, 0), held_out)

    @property
    def repeated(self) -> Tensor:
        """Which of the input's Gaussians."""
        mask = torch.zeros(len(self.before), dtype=torch.bool)
        for copy in (copy for repeat in self.repeats for copy in repeat.copies):
            mask[copy.rows] = True
        return mask

    def psnr(self, scene: Scene) -> str:
        """On the held-out photos, and on their pixels where the input shows a repeated object."""
        whole, objects, marks = [], [], self.repeated.float()[:, None]
        for photo in self.held_out:
            errors = (render(scene, photo.camera).image.clamp(0, 1) - torch.from_numpy(photo.rgb) / 255).square()
            cover = rasterise(parameters_of(self.before), view_of(self.before, photo.camera), features=marks).image
            whole.append(decibels(float(errors.mean())))
            objects.append(errors[cover[..., 0] > 0.5])
        return f"{np.mean(whole):.2f} dB, {decibels(float(torch.cat(objects).mean())):.2f} dB on the repeats"


def read_report(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "report.json").read_text())


def run(runs: Path, name: str, method: str, *flags: object) -> Path:
    """A finished run is not made again."""
    folder = runs / name / method / "run"
    return folder if (folder / "splat.ply").exists() else train(runs, name, method, *flags)[0]


def frame_times(scenes: list[Scene], cameras: list[Camera]) -> list[float]:
    """Each scene's milliseconds a frame."""
    rates = frame_rates({str(index): scene for index, scene in enumerate(scenes)}, cameras)
    return [round(1e3 / rate, 2) for rate in rates.values()]


def sizes(case: Case) -> None:
    report = case.report
    print(f"  input: {case.psnr(case.before)}\n  instanced: {case.psnr(case.scene)}")
    for entry in report["templates"]:
        ratio = entry["bytes_before"] / entry["bytes_after"]
        print(f"  {len(entry['instances'])} instances of {entry['gaussians']:,} Gaussians: {ratio:.1f}x")
    print(" ", {key: value for key, value in report.items() if "bytes" in key or key in ("factors", "copies_found")})
    # A SOG refuses Gaussians that have shrunk below its grid. This floor is far below a pixel.
    floor = np.log(typical_size(case.before.numpy()) / 50)
    plain = replace(case.before, log_scales=case.before.log_scales.clamp(min=floor))
    with tempfile.TemporaryDirectory() as scratch:
        for name, splat in {"plain.sog": plain, INSTANCED: case.scene}.items():
            write_splat(splat, path := Path(scratch, name))
            print(f"  {name}: {path.stat().st_size / 1e6:.2f} MB, {case.psnr(read_scene(path).to(CPU))}")


def frames(case: Case) -> None:
    """From the input to the result, one change at a time."""
    background = case.before[~case.repeated]
    scenes: dict[str, Scene] = {
        "input": case.before,
        "with templates": InstancedScene(background, case.scene.templates, full_detail=True),
        "with the result's background": replace(case.scene, full_detail=True),
        "with levels and sides": case.scene,
        "the input's background alone": background,
        "the result's background alone": case.scene.background,
    }
    times = frame_times(list(scenes.values()), [photo.camera for photo in case.held_out])
    for name, time in zip(scenes, times, strict=True):
        print(f"  {name}: {time} ms, {times[0] / time:.2f}x")
    print(f"  in full detail: {case.psnr(replace(case.scene, full_detail=True))}")


def equal_memory(case: Case) -> None:
    """The repeats' most visible Gaussians, trained as a template is, and rounded as one is."""
    repeats, background = case.before[case.repeated], case.before[~case.repeated]
    rounded = Template.of(repeats, [Similarity()])
    count = (
        case.report["bytes_after"] * len(repeats) // (rounded.shapes.values.nbytes + rounded.harmonics.values.nbytes)
    )
    pruned = together(
        background, repeats[seen_in(case.before, case.targets)[case.repeated].topk(count).indices.sort().values]
    )
    stage = Stage("recover", replace(FineTuneOptions().template, densify_until=0.0))
    tuned = Course(pruned, case.targets, [stage], case.report["steps"], len(pruned)).run()
    compact = Template.of(tuned[len(background) :], [Similarity()]).gaussians()
    print(
        f"  plain, with {count:,} Gaussians for the repeats: {case.psnr(together(tuned[: len(background)], compact))}"
    )


def ablation(case: Case, steps: int) -> None:
    for name, used in {"none": (0, 0, 0), "colour": (0, 1, 0), "colour, opacity": (0, 1, 1), "all": (1, 1, 1)}.items():
        tuning = FineTuneOptions(
            offsets=tuple(np.multiply(FineTuneOptions.offsets, used).tolist()), review=np.inf, trial=np.inf
        )
        course = InstancingCourse(case.before, case.targets, [FINE_TUNE], steps, len(case.before), tuning)
        course.share(case.repeats)
        course.run()
        print(f"  offsets {name}: {case.psnr(course.scene)}", flush=True)


def thousand(case: Case) -> None:
    """The first template on a grid of 40 by 25 in the plane z = 0, from above and from within."""
    template = case.scene.templates[0]
    gap = 3 * bounding_sphere(template.gaussians().means)[1]
    places = [Similarity(translation=gap * np.array([x - 19.5, y - 12, 0])) for x, y in np.ndindex(40, 25)]
    grid = replace(template.with_instances(np.arange(1000) % len(template.placements)), placements=tuple(places))
    scene = InstancedScene(case.scene.background[:0], (grid,))
    # Without its higher harmonics the plain splat is a little faster than it would be, and fits in memory.
    whole = scene.expanded(max_sh_degree=0)
    print(f"  {len(whole):,} Gaussians in {held_bytes(scene, grid) / 1e6:.1f} MB")
    for eye in ([0, -25, 45], [0, -16, 6], [0, -3, 3]):
        camera = Camera.looking_at(gap * np.array(eye), [0, 0, 0], [0, 0, 1], 1000.0, 1280, 720)
        in_view = camera.sees([place.translation for place in places]).sum()
        plain, instanced = frame_times([whole, scene], [camera])
        print(f"  {in_view} in view: {plain} ms plain, {instanced} ms instanced, {plain / instanced:.1f}x")


def other_path(runs: Path) -> None:
    """The demo's room from a walk around one half, scored on its armchairs from above and from close by.

    All their pixels count, also those of sides that the walk never saw.
    """
    split = other_path_splits.room(runs / "room" / "capture")
    things = Room.furnished(seed=0).things
    chairs = [label for label, thing in enumerate(things, 1) if thing.name == "armchair"]
    masks = [np.isin(trace(things, photo.camera).labels, chairs).reshape(photo.rgb.shape[:2]) for photo in split.other]
    on_chairs = [replace(photo, mask=mask) for photo, mask in zip(split.other, masks, strict=True)]
    data = ["--data", split.capture, "--budget", 30_000, "--max-num-iterations"]
    splat = run(runs, "room", "splat", *data, 1200)
    instanced = run(runs, "room", "instgs", "--splat", splat, "--max-num-iterations", 800)
    folders = {"input": splat, "plain, as many steps": run(runs, "room-plain", "splat", *data, 2000)}
    scenes: dict[str, Any] = {name: load_splat(folder).gaussians.to(CPU) for name, folder in folders.items()}
    scenes["instanced"] = load_scene(instanced).to(CPU)
    for name, scene in scenes.items():
        whole, own = (np.mean([psnr(scene, photo) for photo in photos]) for photos in (split.other, on_chairs))
        print(f"room, {name}: {whole:.2f} dB from the other path, {own:.2f} dB on the armchairs")
    sheet(list(scenes.values()), split.other[1::4]).save(runs / "room" / "sheet.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--runs", type=Path, default=Path("outputs/benchmarks"), help="finished runs here are reused")
    parser.add_argument("--scenes", nargs="*", default=["cars", "hall"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:4])
    parser.add_argument("--ablation-steps", type=int, default=1000)
    options = parser.parse_args()
    if "other-path" in options.parts:
        other_path(options.runs.resolve())
    for name in options.scenes:
        data = ["--data", options.data / name / "whole"]
        splat = run(options.runs, name, "splat", *data)
        case = Case.of(run(options.runs, name, "instgs", "--splat", splat), splat)
        print(f"{name}: {len(case.scene.templates)} templates after {case.report['steps']:,} steps", flush=True)
        if not case.scene.templates:
            continue
        if "sizes" in options.parts:
            sizes(case)
        if "frames" in options.parts:
            frames(case)
        if "plain" in options.parts:
            steps = read_report(splat)["steps"] + case.report["steps"]
            longer = load_splat(run(options.runs, f"{name}-plain", "splat", *data, "--max-num-iterations", steps))
            print(f"  plain, {steps:,} steps: {case.psnr(longer.gaussians.to(CPU))}")
        if "equal-memory" in options.parts:
            equal_memory(case)
        if "ablation" in options.parts:
            ablation(case, options.ablation_steps)
        if "thousand" in options.parts:
            thousand(case)


if __name__ == "__main__":
    main()
