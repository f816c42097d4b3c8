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
    from ns_splat.files.captures.transforms import read_json
    from ns_splat.files.refusal import blaming

    report, truth = read_json(folder / "report.json"), read_transforms(truth_file)
    if not report.get("transforms"):
        raise InputError(f"{folder}: the run placed nothing, so there is nothing to score")
    with blaming(folder / "report.json"):
        entries, frame = report["transforms"], report["frame"]
        anchor = next((entry for entry in entries if entry["source"] == frame["source"]), None)
        listed = entries if anchor else [*entries, frame]
        paths = [[entry[key] and Path(entry[key]) for key in ("source", "capture")] for entry in listed]
        names = names_of(paths, truth, truth_file)
        # A result whose frame the file does not name is in the file's own.
        world_from_result = truth.get(names[listed.index(anchor or frame)] or "", Similarity())
        rows = []
        for entry, name in zip(entries, names, strict=False):
            if entry is anchor:
                continue
            if name is None and entry["accepted"]:
                raise InputError(f"{truth_file}: none of its names, {', '.join(truth)}, fits {entry['source']}")
            rows.append({"source": entry["source"], "accepted": entry["accepted"]})
            if entry["accepted"]:
                found = world_from_result @ Similarity.from_matrix(entry["world_from_source"])
                rows[-1] |= errors(found, truth[name or ""], np.array(entry["probes"]), entry["size"])
    placed = np.array([[row["rre"], row["position"]] for row in rows if row["accepted"]]).reshape(-1, 2)
    counts = {
        "accurate": (placed <= ACCURATE).all(axis=1).sum(),
        "outlying": (placed > OUTLYING).any(axis=1).sum(),
        "refused": len(rows) - len(placed),
    }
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
