"""`graphreg`'s registration on 100 pairs that fit and 100 that do not.

    python -m benchmarks.graphreg_pairs [--route default|no-models|paper] [--half tuning|report] [--first N] [--ready]

Each pair follows from its number. Results are appended to a file in `--inputs.runs`, and a second call goes on where
the first one ended. Thresholds are chosen on the `tuning` half of the scenes, and the other half is reported.
"""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
import tyro
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from benchmarks.graphreg_inputs import INPUTS, Inputs
from ns_graphreg.fusion.union import exposed
from ns_graphreg.inputs import models_of
from ns_graphreg.options import GraphRegOptions, Options
from ns_graphreg.parts import Part
from ns_graphreg.search import search
from ns_graphreg.verification.mirror import reflected
from ns_splat.align.score import errors
from ns_splat.scene.extent import bounding_sphere, sample
from ns_splat.scene.similarity import Similarity

Half = Literal["tuning", "report"]
Route = Literal["default", "no-models", "paper", "paper-refined", "no-histogram", "no-trims", "no-clique"]

_PAPER = Options(nodes="objects", refine=False)
ROUTES: dict[Route, Options] = {
    "default": Options(),
    "no-models": Options(nodes="keypoints"),
    "paper": _PAPER,
    "paper-refined": Options(nodes="objects"),
    "no-histogram": replace(_PAPER, hops=0),
    "no-trims": replace(_PAPER, trims=False),
    "no-clique": replace(_PAPER, clique=False),
}
VISITS: dict[Half, list[tuple[str, ...]]] = {
    "tuning": [
        ("hall/part_a", "hall/part_b"),
        ("castle/part_a", "castle/part_b"),
        ("splats/angel.sog",),
        ("office/part_a", "office/part_b"),
        ("castle/part_a/opensplat.ply", "castle/part_b"),
        ("hall/whole", "hall/west"),
        ("splats/playbot_125k",),
        ("fox",),
        ("hall/whole", "hall/east"),
        ("beach",),
    ],
    "report": [
        ("courtyard/yard", "courtyard/entry"),
        ("splats/bonsai.sog",),
        ("fountain", "fountain/opensplat.ply"),
        ("cars/whole",),
        ("splats/plant.splat",),
        ("courthouse.mp4",),
        ("splats/guitar.compressed.ply",),
        ("bonsai",),
        ("splats/robot-head.spz",),
        ("sacre_coeur",),
    ],
}
"""Two splats of one place, or one splat whose Gaussians are dealt out to both sides, so that they share none."""
KINDS = ("fit", "mirror", "fit", "look-alike", "fit", "elsewhere")
"""A look-alike is two ends of one place, such as two rows of equal windows, with a gap between them."""
RIGHT = (0.5, 0.005)
WRONG = (5.0, 0.05)
"""Degrees, and the errors of scale and of position. Between the two, an answer is only rough."""
_NEAR = 0.01  # of a splat's size: the distance within which the other one has a Gaussian where they overlap


@dataclass(frozen=True)
class Case:
    number: int
    half: Half
    kind: str
    names: tuple[str, str]


def cases() -> Iterator[Case]:
    """All 200, in an order in which any first few cover the halves, the scenes and the kinds evenly."""
    numbers = itertools.count()
    for turn, index, half in itertools.product(range(10), range(10), VISITS):
        visits = VISITS[half]
        kind = KINDS[(turn + index) % 2 + 2 * ((turn // 2 + index // 2) % 3)]
        names = visits[index][0], visits[index][-1]
        if kind == "elsewhere":
            others = [other[-1] for other in visits if _place(other[0]) != _place(names[0])]
            names = names[0], others[(3 * turn + index) % len(others)]
        yield Case(next(numbers), half, kind, names)


def _place(name: str) -> str:
    return name.removeprefix("splats/").replace(".", "/").partition("/")[0].replace("fountain", "courtyard")


def pair_of(case: Case, inputs: Inputs) -> tuple[list[Part], Similarity | None, dict[str, Any]]:
    """Two parts in random frames, the true `first_from_second` if there is one, and facts about the pair."""
    random = np.random.default_rng(case.number)
    parts = [_moved(inputs.part(name), inputs.world_from(name)) for name in case.names]
    if case.names[0] == case.names[1]:
        first = torch.from_numpy(random.random(len(parts[0].gaussians)) < 0.5)
        parts = [_thinned(parts[0], first), _thinned(parts[1], ~first)]
    if random.random() < 0.5 or case.kind == "mirror":
        parts = [Part(part.gaussians) for part in parts]
    overlap = 0.0
    if case.kind != "elsewhere":
        parts, overlap = _cut(parts, case.kind == "look-alike", random)
    if case.kind == "mirror":
        parts[1] = Part(reflected(parts[1].gaussians))
    gain = np.exp(random.uniform(-0.4, 0.2) + random.uniform(-0.1, 0.1, 3))
    parts[1] = replace(parts[1], gaussians=exposed(parts[1].gaussians, gain))
    frames = [random_frame(part, random) for part in parts]
    true = frames[0] @ frames[1].inverse() if case.kind in ("fit", "look-alike") else None
    facts = {"overlap": overlap, "photos": all(part.photos for part in parts)}
    return [_moved(part, frame) for part, frame in zip(parts, frames, strict=True)], true, facts


def random_frame(part: Part, random: np.random.Generator) -> Similarity:
    """Any rotation, and a scale from a tenth to ten."""
    scale = 10 ** random.uniform(-1, 1)
    return Similarity(
        Rotation.random(random_state=random).as_matrix(), scale * part.size * random.normal(size=3), scale
    )


def _moved(part: Part, target_from_source: Similarity) -> Part:
    photos = [replace(photo, camera=photo.camera.transformed(target_from_source)) for photo in part.photos]
    return Part(part.gaussians.transformed(target_from_source), photos)


def _thinned(part: Part, rows: torch.Tensor) -> Part:
    """Half of a splat, with each Gaussian as opaque as two."""
    half = part.gaussians[rows]
    opacities = 1 - (1 - half.logit_opacities.sigmoid()) ** 2
    return replace(part, gaussians=replace(half, logit_opacities=opacities.logit(1e-4)))


def _cut(parts: list[Part], apart: bool, random: np.random.Generator) -> tuple[list[Part], float]:
    """Each part's side of a random plane, with 20 to 80% of the smaller one shared, or else with a gap between."""
    points = [part.gaussians.numpy().means + part.gaussians.origin for part in parts]
    some = [sample(each, 20_000) for each in points]
    both = np.vstack(some)
    centre, radius = bounding_sphere(both)
    spread = np.cov(both[np.linalg.norm(both - centre, axis=1) < radius].T)
    near = _NEAR * min(part.size for part in parts)
    for _ in range(1000):
        direction = spread @ random.normal(size=3)
        margin = -0.08 if apart else random.uniform(0.05, 0.5)
        high, low = np.quantile(both @ direction, [0.5 + margin, 0.5 - margin])
        sides = some[0][some[0] @ direction <= high], some[1][some[1] @ direction >= low]
        if min(len(side) / len(whole) for side, whole in zip(sides, some, strict=True)) < 0.3:
            continue
        gaps = (KDTree(one).query(other, distance_upper_bound=near)[0] for one, other in itertools.permutations(sides))
        overlap = max(float(np.isfinite(each).mean()) for each in gaps)
        if apart or 0.2 <= overlap <= 0.8:
            rows = points[0] @ direction <= high, points[1] @ direction >= low
            return [_cropped(part, kept) for part, kept in zip(parts, rows, strict=True)], overlap
    raise ValueError("no cut gives such an overlap")


def _cropped(part: Part, rows: np.ndarray) -> Part:
    """With the photos that show mostly what is kept, or bare if those are few."""
    points = sample(part.gaussians.numpy().means + part.gaussians.origin, 4000)
    seen = [photo.camera.sees(points) for photo in part.photos]
    photos = [
        photo
        for photo, each in zip(part.photos, seen, strict=True)
        if 3 * (each & sample(rows, 4000)).sum() > each.sum()
    ]
    return Part(part.gaussians[torch.from_numpy(rows)], photos if len(photos) >= 4 else [])


def measure(case: Case, route: Route, inputs: Inputs) -> dict[str, Any]:
    parts, true, facts = pair_of(case, inputs)
    options = GraphRegOptions(ablation=ROUTES[route])
    started = time.process_time()
    layout = search(parts, None, options, models_of(options, torch.device("cpu")))
    row = vars(case) | facts | {"seconds": time.process_time() - started}
    if 1 not in layout.poses:
        return row | {"outcome": "refused", "reason": layout.reason(1)}
    row["ncc"] = layout.pairs[0, 1].agreement.ncc
    if true is None:
        return row | {"outcome": "wrong"}
    error = errors(layout.poses[1], true, parts[1].probes, parts[1].size)
    worst = np.array([error["rre"], max(error["rse"], error["position"])])
    return (
        row | error | {"outcome": "right" if (worst <= RIGHT).all() else "wrong" if (worst > WRONG).any() else "rough"}
    )


def main(
    route: Route = "default",
    half: Half | None = None,
    first: int = 200,
    numbers: tuple[int, ...] = (),
    ready: bool = False,
    inputs: Inputs = INPUTS,
) -> None:
    """Runs the pairs that have no result yet, and prints a table of all that have one.

    Args:
        route: The default search; the same without SAM and DINOv2; or the paper's graph and ICP, and its ablations.
        half: Only the scenes of this half.
        first: Only the pairs with a lower number.
        numbers: Only these pairs.
        ready: Only the pairs whose splats need no training.
    """
    inputs.runs.mkdir(parents=True, exist_ok=True)
    file = inputs.runs / f"pairs-{route}.jsonl"
    file.touch()
    rows = {row["number"]: row for row in map(json.loads, file.read_text().splitlines())}
    for case in itertools.islice(cases(), first):
        chosen = half in (None, case.half) and case.number in (numbers or [case.number])
        if chosen and case.number not in rows and (not ready or all(map(inputs.is_ready, case.names))):
            rows[case.number] = measure(case, route, inputs)
            with file.open("a") as lines:
                print(json.dumps(rows[case.number]), file=lines)
    print(
        "| Scenes | Pairs | Ran | Right | Rough | Wrong | Refused | Median degrees | Median CPU s |\n"
        + "|---" * 9
        + "|"
    )
    for scenes, kind in itertools.product(VISITS, dict.fromkeys(KINDS)):
        if some := [row for row in rows.values() if (row["half"], row["kind"]) == (scenes, kind)]:
            counts = [sum(row["outcome"] == each for row in some) for each in ("right", "rough", "wrong", "refused")]
            degrees = [row["rre"] for row in some if "rre" in row]
            seconds = np.median([row["seconds"] for row in some])
            cells = scenes, kind, len(some), *counts, f"{np.median(degrees):.2f}" if degrees else "", f"{seconds:.0f}"
            print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    tyro.cli(main)
