"""`ground` on posed collections: the paper's route alone and the whole method, disturbed starts, and the ablations."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import tyro

from benchmarks.ground_inputs import DINO, heading, reference_of, row, trained, true_frame
from benchmarks.running import DATA
from ns_ground import grounding
from ns_ground.collection import Collection, read_collections
from ns_ground.correspondences import unit
from ns_ground.features.meta_image import MetaImage, describe
from ns_ground.initialisation.starts import GIVEN
from ns_ground.optimisation.search import Search
from ns_ground.options import ROUNDS, Options
from ns_ground.reference import Reference
from ns_splat.align.gauss_newton import Pivot
from ns_splat.align.score import ACCURATE, OUTLYING, errors
from ns_splat.scene.similarity import Similarity

Part = Literal["routes", "disturbed", "ablations"]
REFERENCES = {
    "castle, recoloured": ("castle/reference", (700, 40_000, 0), ("portal", "arches")),
    "hall, unlit": ("hall/reference", (700, 40_000, 0), ("west", "east")),
    "hall by day": ("hall/whole", (2500, 100_000, 8), ("west", "east")),
}
"""Each one's capture; its steps, budget and holdout; and its collections. Those of hall were taken at dusk."""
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
    """References are trained under `runs`, unless they are there already."""
    cases = {}
    for label, (capture, sizes, names) in REFERENCES.items():
        scene = capture.partition("/")[0]
        reference = reference_of(trained(runs, DATA / capture, *sizes))
        for name, collection in zip(names, read_collections([DATA / scene / n for n in names], runs), strict=True):
            cases[f"{label}: {name}"] = Case(reference, collection, true_frame(scene, name), rounds)
    if "routes" in parts:
        heading("Collection", "Start by patches", "After the feature loss", "With corners", "CPU s")
        for name, case in cases.items():
            _ = case.meta
            started = time.process_time()
            stages = case.stages(Options("patches"))
            row(name, *map(_pair, stages), f"{time.process_time() - started:.0f}")
    summary = ("Median", "Accurate", "Outlying")
    if "disturbed" in parts:
        heading("Collection", *(f"Features: {name}" for name in summary), *summary, "Refused")
        for name, case in cases.items():
            found = np.array([case.stages(Options("none"), start) for start in case.disturbed(starts)])
            row(name, *_summary(found[:, 1]), *_summary(found[:, 2]), f"{np.isnan(found[:, 2, 0]).mean():.0%}")
    if "ablations" in parts:
        heading("Variant", *summary)
        for name, options in ABLATIONS.items():
            trials = [c.descended(options, start) for c in cases.values() for start in c.disturbed(ablation_starts)]
            row(name, *_summary(np.array(trials)))


def _summary(trials: np.ndarray) -> list[str]:
    shares = (trials <= ACCURATE).all(axis=1).mean(), (trials > OUTLYING).any(axis=1).mean()
    return [_pair(np.nanmedian(trials, axis=0)), *(f"{share:.0%}" for share in shares)]


def _pair(error: Sequence[float]) -> str:
    return "none" if np.isnan(error[0]) else f"{error[0]:.2f}°, {error[1]:.2%}"


if __name__ == "__main__":
    tyro.cli(main)
