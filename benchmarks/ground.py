"""`ground` on castle, hall and sacre_coeur: every kind of start, disturbed starts, the ablations and refusals."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
import tyro
from running import DATA, train

from ns_ground import grounding
from ns_ground.collection import Collection, read_collections
from ns_ground.correspondences import unit
from ns_ground.export import JOINED, export
from ns_ground.features.meta_image import MetaImage, describe
from ns_ground.features.renderer import Renderer
from ns_ground.initialisation.starts import GIVEN
from ns_ground.optimisation.search import Search
from ns_ground.options import ROUNDS, Options
from ns_ground.reference import Reference, distil
from ns_ground.views import chosen_views
from ns_splat.align.gauss_newton import Pivot
from ns_splat.align.given import read_transforms
from ns_splat.align.score import ACCURATE, OUTLYING, errors
from ns_splat.files.captures import read_capture
from ns_splat.files.runs import load_splat
from ns_splat.scene.similarity import Similarity
from ns_splat.vision.features import Dino

Part = Literal["default", "starts", "disturbed", "ablations", "refusals", "sacre_coeur"]
SCENES = {"castle": ("portal", "arches"), "hall": ("west", "east")}
DINO = Dino(torch.device("cpu"))
ABLATIONS = {
    "Features, LTS": Options("none"),
    "Photometric loss": Options("none", loss="photometric"),
    "No trimming": Options("none", trimming="none"),
    "Fixed trimming": Options("none", trimming="fixed"),
    "IRLS": Options("none", trimming="irls"),
}


@dataclass
class Case:
    reference: Reference
    collection: Collection
    truth: Similarity
    rounds: int = ROUNDS

    @functools.cached_property
    def meta(self) -> MetaImage:
        return describe(self.reference, self.collection.compared_photos(self.reference.options, DINO.device))

    @functools.cached_property
    def distance(self) -> float:
        return self.reference.whole.distance(self.meta.placed(self.truth))

    def error(self, found: Similarity | None) -> tuple[float, float]:
        """Degrees, and the cameras' position error as a share of their distance to the scene. NaN if refused."""
        if found is None:
            return np.nan, np.nan
        figures = errors(found, self.truth, self.meta.centres, self.distance / self.truth.scale)
        return figures["rre"], figures["position"]

    def disturbed(self, count: int) -> Iterator[Similarity]:
        """Off by 10 degrees and 10% in scale about the cameras' middle, and by 10% of the distance."""
        random, middle = np.random.default_rng(0), self.truth.apply(self.meta.centres).mean(axis=0)
        for _ in range(count):
            axis, direction = unit(random.normal(size=(2, 3)))
            step = np.r_[np.radians(10) * axis, 0.1 * direction, np.log(random.choice([0.9, 1.1]))]
            yield Pivot(middle, self.distance).update(step) @ self.truth

    def descended(self, options: Options, start: Similarity) -> tuple[float, float]:
        """The error after the paper's optimisation alone, with no matching before or after it."""
        search = Search.begin(self.reference, self.meta, options, {GIVEN: [start]})
        for step in range(self.rounds):
            search.advance(step / self.rounds)
        return self.error(search.hypotheses[0].world_from_source)

    def stages(self, options: Options, given: Similarity | None = None) -> list[tuple[float, float]]:
        """The errors of the first start, after the feature loss, and of the result."""
        (outcome,) = grounding.ground(self.reference, [self.collection], [given], options, self.rounds)
        search = outcome.search
        if not (search and search.hypotheses):
            return [self.error(None)] * 3
        places = search.best_starts[0].start, search.hypotheses[0].world_from_source, outcome.world_from_source
        return [self.error(at) for at in places]


def main(
    runs: Path,
    parts: tuple[Part, ...] = get_args(Part),
    starts: int = 20,
    ablation_starts: int = 3,
    rounds: int = ROUNDS,
) -> None:
    """References are trained under `runs`, as SCENE-reference/splat/run, unless they are there already.

    `rounds` shortens all parts but `default` and `sacre_coeur`.
    """
    references = {scene: _reference(runs, f"{scene}-reference", DATA / scene / "reference") for scene in SCENES}
    cases = {
        name: Case(references[scene], collection, read_transforms(DATA / scene / "truth.json")[name], rounds)
        for scene, names in SCENES.items()
        for name, collection in zip(names, read_collections([DATA / scene / n for n in names], runs), strict=True)
    }
    if "default" in parts:
        _heading("Collection", "Result", "Feature error, start", "Result", "Corners in place", "CPU seconds")
        for scene, names in SCENES.items():
            _default([cases[name] for name in names], references[scene])
    if "starts" in parts:
        _heading("Start", "Collection", "Alone", "After the feature loss", "Result")
        for kind in ("colmap", "gdls", "patches"):
            for name, case in cases.items():
                _row(kind, name, *map(_pair, case.stages(Options(kind))))
    summary = ("Median", "Accurate", "Outlying")
    if "disturbed" in parts:
        _heading("Collection", *(f"Features: {name}" for name in summary), *summary, "Refused")
        for name, case in cases.items():
            found = np.array([case.stages(Options("none"), start) for start in case.disturbed(starts)])
            _row(name, *_summary(found[:, 1]), *_summary(found[:, 2]), f"{np.isnan(found[:, 2, 0]).mean():.0%}")
    if "ablations" in parts:
        _heading("Variant", *summary)
        for name, options in ABLATIONS.items():
            trials = [c.descended(options, start) for c in cases.values() for start in c.disturbed(ablation_starts)]
            _row(name, *_summary(np.array(trials)))
    if "refusals" in parts:
        _heading("Collection", "Reference", "Accepted", "Corners in place")
        for name, case in cases.items():
            other = next(each for each in references.values() if each is not case.reference)
            for label, reference in (("the other scene", other), ("its own, without what it sees", _without(case))):
                (outcome,) = grounding.ground(reference, [case.collection], rounds=rounds)
                _row(name, label, outcome.reason is None, f"{outcome.evidence.share if outcome.evidence else 0:.0%}")
    if "sacre_coeur" in parts:
        _heading("Collection", "Result", "Feature error, start", "Result", "Corners in place", "CPU seconds")
        _sacre_coeur(runs)


def _reference(runs: Path, name: str, capture: Path, *flags: object) -> Reference:
    folder = runs / name / "splat" / "run"
    if not (folder / "splat.ply").exists():
        train(runs, name, "splat", "--data", capture, *flags)
    gaussians = load_splat(folder).gaussians.to(DINO.device)
    return distil(gaussians, chosen_views(gaussians, read_capture(capture).shots), DINO)


def _default(cases: Sequence[Case], reference: Reference) -> None:
    started = time.process_time()
    outcomes = grounding.ground(reference, [case.collection for case in cases])
    seconds = (time.process_time() - started) / len(cases)
    for case, outcome in zip(cases, outcomes, strict=True):
        best = outcome.evidence
        figures = [f"{outcome.error_before:.3f}", f"{best.error:.3f}", f"{best.share:.0%}"] if best else [""] * 3
        _row(case.collection.name, _pair(case.error(outcome.world_from_source)), *figures, f"{seconds:.0f}")


def _without(case: Case) -> Reference:
    """What is left has the same furniture and windows, and no right place."""
    gaussians = case.reference.whole.gaussians
    seen = np.any([camera.sees(gaussians.means.numpy()) for camera in case.meta.placed(case.truth)], axis=0)
    rest = Renderer(gaussians[torch.from_numpy(~seen)], case.reference.options)
    photos = [view.photo for view in case.reference.views]
    return distil(
        rest.gaussians, [photo for photo in photos if np.isfinite(rest.rgbd(photo.camera)[1]).mean() > 0.6], DINO
    )


def _sacre_coeur(runs: Path) -> None:
    """Every third photo is reconstructed on its own. The others, with their poses among all, train the reference."""
    folder = runs / "sacre_coeur"
    whole = read_collections([DATA / "sacre_coeur"], folder / "whole")[0]
    ours = whole.capture.shots[1::3]
    others = replace(whole.capture, shots=tuple(shot for shot in whole.capture.shots if shot not in ours))
    export(folder, [(replace(whole, capture=others), Similarity())])
    reference = _reference(runs, "sacre_coeur-reference", folder / JOINED, "--holdout", 0)
    _default(
        [Case(reference, replace(whole, name="joint poses", capture=replace(others, shots=ours)), Similarity())],
        reference,
    )

    (folder / "plain").mkdir(exist_ok=True)
    for shot in ours:
        (folder / "plain" / shot.name).write_bytes(shot.path.read_bytes())
    alone = read_collections([folder / "plain"], folder / "alone")[0]
    (outcome,) = grounding.ground(reference, [alone])
    if (found := outcome.world_from_source) is None or outcome.evidence is None:
        return _row("plain photos", f"refused: {outcome.reason}")
    true = {shot.name: shot.camera for shot in ours}
    pairs = [(shot.camera.transformed(found), true[shot.name]) for shot in alone.capture.shots]
    distance = reference.whole.distance(list(true.values()))
    each = [errors(*(c.camera_from_world.inverse() for c in pair), np.zeros((1, 3)), distance) for pair in pairs]
    median = statistics.median(e["rre"] for e in each), statistics.median(e["position"] for e in each)
    figures = f"{outcome.error_before:.3f}", f"{outcome.evidence.error:.3f}", f"{outcome.evidence.share:.0%}"
    return _row(f"{len(pairs)} plain photos, median photo", _pair(median), *figures, "")


def _summary(trials: np.ndarray) -> list[str]:
    shares = (trials <= ACCURATE).all(axis=1).mean(), (trials > OUTLYING).any(axis=1).mean()
    return [_pair(np.nanmedian(trials, axis=0)), *(f"{share:.0%}" for share in shares)]


def _pair(error: Sequence[float]) -> str:
    return "none" if np.isnan(error[0]) else f"{error[0]:.2f}°, {error[1]:.2%}"


def _heading(*cells: str) -> None:
    print()
    _row(*cells)
    print("|" + "---|" * len(cells))


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
