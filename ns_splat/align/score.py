"""`ns-splat score`: a run's transforms against known ones."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tyro.conf import FlagCreatePairsOff, Positional

from ns_splat.errors import InputError
from ns_splat.scene.similarity import Similarity

ACCURATE = (1.0, 0.01)
OUTLYING = (10.0, 0.1)
"""Degrees, and the position error as a share of the size. Accurate is within both, and outlying beyond either."""


@dataclass(frozen=True)
class Score:
    """Measure the transforms of a `graphreg` or `ground` run against known ones."""

    run_folder: Positional[Path]
    """The run's folder, or its config.yml."""
    truth: Path
    """A JSON file whose `world_from_source` holds a 4x4 similarity per input's name."""
    json: FlagCreatePairsOff[bool] = False
    """Print JSON."""

    def run(self) -> None:
        scores = score_run(self.run_folder.parent if self.run_folder.is_file() else self.run_folder, self.truth)
        print(json.dumps(scores, indent=2) if self.json else _table(scores))


def errors(found: Similarity, true: Similarity, probes: np.ndarray, size: float) -> dict[str, float]:
    """`probes` and `size` are in the source's frame. `rte` is a share of the true translation, or else of the size."""
    from ns_splat.align.distances import degrees_between, distance_between

    shift = float(np.linalg.norm(found.translation - true.translation))
    reach = float(np.linalg.norm(true.translation))
    return {
        "rre": degrees_between(found, true),
        "rte": shift / (reach if reach > 1e-6 * size * true.scale else size * true.scale),
        "rse": abs(found.scale / true.scale - 1),
        "ate": shift,
        "position": distance_between(found, true, probes) / (size * true.scale),
    }


def score_run(folder: Path, truth_file: Path) -> dict[str, Any]:
    from ns_splat.align.given import names_of, read_transforms
    from ns_splat.align.placement import Placement
    from ns_splat.files.captures.transforms import read_json
    from ns_splat.files.refusal import blaming

    report = read_json(folder / "report.json")
    truth = read_transforms(truth_file)
    if not report.get("transforms"):
        raise InputError(f"{folder}: the run placed nothing, so there is nothing to score")
    with blaming(folder / "report.json"):
        placements = [Placement.from_entry(entry) for entry in report["transforms"]]
        stated = report["frame"]
        frame = Path(stated["source"]), Path(stated["capture"]) if stated["capture"] else None
    inputs = [(each.source, each.capture) for each in placements]
    if frame not in inputs:
        inputs.append(frame)
    names = names_of(inputs, truth, truth_file)
    frame_index = inputs.index(frame)
    frame_name = names[frame_index]
    world_from_result = Similarity() if frame_name is None else truth[frame_name]

    rows = []
    for index, (placement, name) in enumerate(zip(placements, names, strict=False)):
        if index == frame_index:
            continue
        rows.append({"source": str(placement.source), "accepted": placement.accepted})
        if placement.world_from_source is None:
            continue
        if name is None:
            raise InputError(f"{truth_file}: none of its names, {', '.join(truth)}, fits {placement.source}")
        found = world_from_result @ placement.world_from_source
        rows[-1] |= errors(found, truth[name], placement.probes, placement.size)
    placed = np.array([[row["rre"], row["position"]] for row in rows if row["accepted"]]).reshape(-1, 2)
    accurate = (placed <= ACCURATE).all(axis=1)
    outlying = (placed > OUTLYING).any(axis=1)
    # A file that does not name the result's frame may mean that frame or another. Only agreement shows which.
    if frame_name is None and len(placed) and outlying.all():
        raise InputError(
            f"{truth_file}: it has no entry for {frame[0]}, whose frame the result is in, and it does not seem to be "
            "in that frame. Add the entry; if the frames are the same, it is the identity matrix"
        )
    counts = {"accurate": accurate.sum(), "outlying": outlying.sum(), "refused": len(rows) - len(placed)}
    return {"inputs": rows} | {name: int(count) / max(1, len(rows)) for name, count in counts.items()}


def _table(scores: dict[str, Any]) -> str:
    lines = [f"{'RRE (deg)':>10} {'RTE':>9} {'RSE':>9} {'ATE':>10} {'Position':>9}  Input"]
    for row in scores["inputs"]:
        figures = "{rre:10.3f} {rte:9.3%} {rse:9.3%} {ate:10.4g} {position:9.3%}" if row["accepted"] else "refused"
        lines.append(f"{figures.format(**row):>51}  {row['source']}")
    lines.append(
        f"Accurate (within {ACCURATE[0]:g} degree and {ACCURATE[1]:.0%}): {scores['accurate']:.0%}. "
        f"Outlying (beyond {OUTLYING[0]:g} degrees or {OUTLYING[1]:.0%}): {scores['outlying']:.0%}. "
        f"Refused: {scores['refused']:.0%}."
    )
    return "\n".join(lines)
