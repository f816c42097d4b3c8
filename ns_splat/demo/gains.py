"""What each method gained, measured on its files. Only this file reads the truth."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ns_splat.align.distances import degrees_between
from ns_splat.align.given import read_transforms
from ns_splat.align.score import score_run
from ns_splat.demo.inputs import DUSK, TRUTH, WALKS
from ns_splat.demo.stages import FIRST, GROUNDED, INSTANCED, MERGED, REBUILT, SECOND, Stage
from ns_splat.files.captures import Shot, load_photos, read_capture
from ns_splat.files.posed_scene import PosedScene, read_posed_scene
from ns_splat.files.runs import load_scene, load_splat
from ns_splat.report import Picture, Wipe
from ns_splat.scene.camera import Camera
from ns_splat.scene.frame_rate import frame_rates
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from ns_splat.training import scoring
from shared_cuda import choose_device

Row = tuple[str, str, str]
"""What was measured, its value before, and its value after."""

_PIXELS = 10**6  # More than the demo's photos have, so that none is shrunk.


@dataclass(frozen=True, eq=False)
class Gain:
    """One method's part of the demo's page."""

    stage: Stage
    sentence: str
    """What the method gained, with its main figure."""
    text: str
    """What the method was given, and what it did."""
    rows: Sequence[Row]
    wipes: Sequence[Wipe]
    result: PosedScene
    """The scene to move through."""


class Results:
    """Measures the runs in the folder of a finished demo."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.truth = read_transforms(folder / TRUTH)
        self._device = choose_device()
        self._splat = cache(lambda stage: load_splat(folder / stage.run).gaussians.to(self._device))
        self._psnr = cache(lambda gaussians: scoring.psnr(gaussians, self.held_out))

    def gains(self) -> list[Gain]:
        return [self._merged(), self._rebuilt(), self._instanced(), self._grounded()]

    @cached_property
    def held_out(self) -> list[Photo]:
        """The held-out photos of both walks, where they were truly taken. So a splat that is misplaced scores less."""
        photos = []
        for name in WALKS:
            photos += _moved(load_photos(read_capture(self.folder / name).split(8)[1], _PIXELS), self.truth[name])
        return photos

    def _result(self, stage: Stage) -> PosedScene:
        return read_posed_scene(self.folder / stage.run)

    def _psnr_row(self, name: str, before: Gaussians[Tensor], after: Gaussians[Tensor]) -> Row:
        return name, f"{self._psnr(before):.1f} dB", f"{self._psnr(after):.1f} dB"

    def _pose_errors(self, stage: Stage, names: Sequence[str]) -> tuple[list[Row], float]:
        """A row for each input, and the largest error of rotation in degrees."""
        scores = score_run(self.folder / stage.run, self.folder / TRUTH)["inputs"]
        rows = []
        for name, score in zip(names, scores, strict=True):
            true = self.truth[name]
            before = f"{degrees_between(true, Similarity()):.0f}°, {abs(1 / true.scale - 1):.0%}"
            rows.append((f"Pose error of {name}", before, f"{score['rre']:.3f}°, {score['rse']:.3%}"))
        return rows, max(score["rre"] for score in scores)

    def _merged(self) -> Gain:
        first = self._splat(FIRST)
        second = self._splat(SECOND).transformed(self.truth[SECOND.name])
        merged = self._splat(MERGED)
        best = max(first, second, key=self._psnr)
        rows = [
            *self._pose_errors(MERGED, WALKS[1:])[0],
            self._psnr_row("PSNR, against the better splat", best, merged),
            ("Gaussians, against both splats", f"{len(first) + len(second):,}", f"{len(merged):,}"),
        ]
        wipes = [
            _wipe(f"From the far end of the room for {name}", photo.camera, {f"{name} alone": splat, "Merged": merged})
            for name, splat, photo in zip(WALKS, (first, second), (self.held_out[7], self.held_out[2]), strict=True)
        ]
        gain = self._psnr(merged) - self._psnr(best)
        sentence = f"Two splats became one, which scores {gain:+.1f} dB against the better of them."
        text = (
            "Two walks through the room were trained apart, the second in a random frame and scale. "
            "With no hint, the two splats were registered and merged."
        )
        return Gain(MERGED, sentence, text, rows, wipes, self._result(MERGED))

    def _rebuilt(self) -> Gain:
        merged = self._splat(MERGED)
        rebuilt = self._splat(REBUILT)
        splats = {"Merged": merged, "Rebuilt": rebuilt}
        rates = frame_rates(splats, [photo.camera for photo in self.held_out])
        rows = [
            ("Gaussians", f"{len(merged):,}", f"{len(rebuilt):,}"),
            self._psnr_row("PSNR", merged, rebuilt),
            ("Frames a second", f"{rates['Merged']:.0f}", f"{rates['Rebuilt']:.0f}"),
        ]
        wipes = [_wipe("A held-out view", photo.camera, splats) for photo in self.held_out[3::5]]
        gain = self._psnr(rebuilt) - self._psnr(merged)
        sentence = (
            f"With {len(rebuilt) / len(merged):.0%} of the Gaussians, the splat scores {gain:+.1f} dB"
            f" and renders at {rates['Rebuilt'] / rates['Merged']:.1f}x the frame rate."
        )
        text = "The merged splat was drawn anew with fewer Gaussians, and fine-tuned. The figures include those steps."
        return Gain(REBUILT, sentence, text, rows, wipes, self._result(REBUILT))

    def _instanced(self) -> Gain:
        report = INSTANCED.report(self.folder)
        scene = load_scene(self.folder / INSTANCED.run).to(self._device)
        truth = json.loads((self.folder / TRUTH).read_bytes())["instances"]
        before, after = (f"{report[key] / 1e6:.2f} MB" for key in ("bytes_before", "bytes_after"))
        rows = [
            *instanced_by_kind(scene.numpy(), truth),
            ("Memory of the repeats", before, after),
            self._psnr_row("PSNR", self._splat(REBUILT), self._splat(INSTANCED)),
        ]
        plain = scene.background.with_sh_degree(0)
        pale = replace(plain, sh=(0.4 * plain.sh.mean(1, keepdim=True) + 0.9).repeat(1, 3, 1))
        splats = {"Result": scene, "Its instances": replace(scene, background=pale)}
        wipes = [_wipe("Only the instances keep their colour", photo.camera, splats) for photo in self.held_out[1::5]]
        found = f"The objects that repeat are stored once, in {after} in place of {before}."
        sentence = found if scene.templates else "No object was instanced."
        text = "With no prompt, the splat was searched for objects that repeat. Each copy keeps its own colour."
        return Gain(INSTANCED, sentence, text, rows, wipes, self._result(INSTANCED))

    def _grounded(self) -> Gain:
        reference = self._splat(GROUNDED)
        wipes = []
        placed: list[Shot] = []
        for name, entry in zip(DUSK, GROUNDED.report(self.folder)["transforms"], strict=True):
            shots = read_capture(self.folder / name).shots
            world_from_source = Similarity.from_matrix(entry["world_from_source"])
            placed += [replace(shot, name=f"{name}/{shot.name}") for shot in _moved(shots, world_from_source)]
            (photo,) = _moved(load_photos(shots[2:3], _PIXELS), world_from_source)
            sides = Picture("Photo", photo.rgb), _drawn("Splat", reference, photo.camera)
            wipes.append(Wipe(f"A photo of {name}, and the splat from where it was placed", *sides))
        rows, degrees = self._pose_errors(GROUNDED, DUSK)
        sentence = f"All {len(placed)} photos taken at dusk are placed in the daylight splat, to {degrees:.2f} degrees."
        text = (
            "Two sets of photos face opposite walls, so they share no view, and each has a random frame and scale. "
            "They were placed and written as one COLMAP model."
        )
        return Gain(GROUNDED, sentence, text, rows, wipes, PosedScene(InstancedScene(reference.numpy()), placed))


def instanced_by_kind(scene: InstancedScene[np.ndarray], objects: list[dict[str, Any]]) -> list[Row]:
    """An object counts if most of the Gaussians in its box belong to instances. Its foot is left out, for the floor."""
    means = scene.expanded().means + scene.background.origin
    found: dict[str, list[bool]] = {}
    for each in objects:
        low, high = np.array(each["bounds"])
        shares = (Similarity.from_matrix(each["world_from_object"]).inverse().apply(means) - low) / (high - low)
        inside = ((shares > (0, 0, 0.1)) & (shares < 1)).all(axis=1)
        found.setdefault(each["name"], []).append(2 * inside[len(scene.background) :].sum() > inside.sum())
    return [(f"Instanced {name}s, of {len(flags)}", "0", str(sum(flags))) for name, flags in found.items()]


def _moved(views: Sequence[Any], target_from_source: Similarity) -> list[Any]:
    """Photos or shots, with their cameras in another frame."""
    return [replace(view, camera=view.camera.transformed(target_from_source)) for view in views]


def _wipe(caption: str, camera: Camera, scenes: Mapping[str, Any]) -> Wipe:
    return Wipe(caption, *(_drawn(name, scene, camera) for name, scene in scenes.items()))


def _drawn(caption: str, scene: Gaussians[Tensor] | InstancedScene[Tensor], camera: Camera) -> Picture:
    return Picture(caption, as_bytes(render(scene, camera).image))
