"""What each method gained, measured on its files. Only this file reads the truth."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ns_splat.align.given import read_transforms
from ns_splat.align.score import score_run
from ns_splat.align.solving import degrees_between
from ns_splat.demo.inputs import DUSK, TRUTH, WALKS
from ns_splat.demo.stages import FIRST, GROUNDED, INSTANCED, MERGED, REBUILT, SECOND, Stage
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.runs import load_scene, load_splat
from ns_splat.report import Picture
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from ns_splat.training import scoring


@dataclass(frozen=True, eq=False)
class Gain:
    stage: Stage
    title: str
    text: str
    rows: Sequence[tuple[str, str, str]]
    """What was measured, before and after."""
    pairs: Sequence[tuple[Picture, Picture]]
    """Two pictures of one view."""


class Results:
    """The folder of a finished demo."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.truth = folder, read_transforms(folder / TRUTH)
        self._splat = cache(lambda stage: load_splat(folder / stage.run).gaussians.to("cpu"))
        self._score = cache(lambda gaussians: scoring.psnr(gaussians, self.held_out))

    def gains(self) -> list[Gain]:
        return [self._merged(), self._rebuilt(), self._instanced(), self._grounded()]

    def photos(self, name: str, world_from_source: Similarity, held_out: bool) -> list[Photo]:
        capture = read_capture(self.folder / name)
        photos = load_photos(capture.split(8)[1] if held_out else capture.shots, 10**6)
        return [replace(photo, camera=photo.camera.transformed(world_from_source)) for photo in photos]

    @cached_property
    def held_out(self) -> list[Photo]:
        """Of both walks, where they were truly taken. So a splat that is misplaced scores less."""
        return [photo for name in WALKS for photo in self.photos(name, self.truth[name], held_out=True)]

    def _psnr(self, gaussians: Gaussians[Tensor]) -> str:
        return f"{self._score(gaussians):.1f} dB"

    def _misses(self, stage: Stage, names: Sequence[str]) -> list[tuple[str, str, str]]:
        rows, scores = [], score_run(self.folder / stage.run, self.folder / TRUTH)["inputs"]
        for name, score in zip(names, scores, strict=True):
            true = self.truth[name]
            before = f"{degrees_between(true, Similarity()):.0f}°, {abs(1 / true.scale - 1):.0%}"
            rows.append((f"Pose error of {name}", before, f"{score['rre']:.3f}°, {score['rse']:.3%}"))
        return rows

    def _merged(self) -> Gain:
        first, merged = self._splat(FIRST), self._splat(MERGED)
        second = self._splat(SECOND).transformed(self.truth[SECOND.name])
        best = max(first, second, key=self._score)
        rows = [
            *self._misses(MERGED, WALKS[1:]),
            ("PSNR, against the better splat", self._psnr(best), self._psnr(merged)),
            ("Gaussians, against both splats", f"{len(first) + len(second):,}", f"{len(merged):,}"),
        ]
        pairs = [
            (_drawn(f"{name} alone", splat, photo.camera), _drawn("merged", merged, photo.camera))
            for name, splat, photo in zip(WALKS, (first, second), (self.held_out[7], self.held_out[2]), strict=True)
        ]
        text = (
            "Two walks through the room were trained apart, the second in a random frame and scale. "
            "With no hint, the two splats are registered and merged. Each is shown from the other's end of the room."
        )
        return Gain(MERGED, "Two splats become one", text, rows, pairs)

    def _rebuilt(self) -> Gain:
        merged, rebuilt = self._splat(MERGED), self._splat(REBUILT)
        rows = [
            ("Gaussians", f"{len(merged):,}", f"{len(rebuilt):,}"),
            ("PSNR", self._psnr(merged), self._psnr(rebuilt)),
        ]
        pairs = [
            (_drawn("merged", merged, photo.camera), _drawn("rebuilt", rebuilt, photo.camera))
            for photo in self.held_out[3::5]
        ]
        text = "The merged splat is drawn anew with fewer Gaussians, and fine-tuned. The figures include those steps."
        return Gain(REBUILT, "It is rebuilt, smaller", text, rows, pairs)

    def _instanced(self) -> Gain:
        report, scene = INSTANCED.report(self.folder), load_scene(self.folder / INSTANCED.run).to("cpu")
        truth = json.loads((self.folder / TRUTH).read_bytes())["instances"]
        before, after = (f"{report[key] / 1e6:.2f} MB" for key in ("bytes_before", "bytes_after"))
        rows = [
            *instanced_by_kind(scene.numpy(), truth),
            ("Memory of the repeats", before, after),
            ("PSNR", self._psnr(self._splat(REBUILT)), self._psnr(self._splat(INSTANCED))),
        ]
        plain = scene.background.with_sh_degree(0)
        grey = replace(
            scene, background=replace(plain, sh=(0.4 * plain.sh.mean(1, keepdim=True) + 0.9).repeat(1, 3, 1))
        )
        pairs = [
            (_drawn("instanced", scene, photo.camera), _drawn("only the instances in colour", grey, photo.camera))
            for photo in self.held_out[1::5]
        ]
        text = "With no prompt, objects that repeat are found and stored once. Each copy keeps its own colour."
        return Gain(INSTANCED, "Repeats are stored once", text, rows, pairs)

    def _grounded(self) -> Gain:
        reference, pairs = self._splat(GROUNDED), []
        for name, entry in zip(DUSK, GROUNDED.report(self.folder)["transforms"], strict=True):
            photo = self.photos(name, Similarity.from_matrix(entry["world_from_source"]), held_out=False)[2]
            pairs.append(
                (Picture(name, photo.rgb), _drawn("the splat, from where it was placed", reference, photo.camera))
            )
        text = (
            "Two sets of photos at dusk face opposite walls, so they share no view, and each has a random frame and "
            "scale. Both are placed in the daylight splat, and written as one COLMAP model."
        )
        return Gain(GROUNDED, "Photos find their place", text, self._misses(GROUNDED, DUSK), pairs)


def instanced_by_kind(scene: InstancedScene[np.ndarray], objects: list[dict[str, Any]]) -> list[tuple[str, str, str]]:
    """An object counts if most of the Gaussians in its box belong to instances. Its foot is left out, for the floor."""
    means, found = scene.expanded().means + scene.background.origin, dict[str, list[bool]]()
    for each in objects:
        low, high = np.array(each["bounds"])
        shares = (Similarity.from_matrix(each["world_from_object"]).inverse().apply(means) - low) / (high - low)
        inside = ((shares > (0, 0, 0.1)) & (shares < 1)).all(axis=1)
        found.setdefault(each["name"], []).append(2 * inside[len(scene.background) :].sum() > inside.sum())
    return [(f"Instanced {name}s, of {len(flags)}", "0", str(sum(flags))) for name, flags in found.items()]


def _drawn(caption: str, scene: Gaussians[Tensor] | InstancedScene[Tensor], camera: Camera) -> Picture:
    return Picture(caption, as_bytes(render(scene, camera).image))
