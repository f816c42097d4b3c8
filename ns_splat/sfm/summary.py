"""What posing found. It stays beside the capture, so that every run on that capture can report it."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

from ns_splat.files.captures.transforms import read_json
from ns_splat.files.refusal import blaming
from ns_splat.report import Report, command

SUMMARY = "posing.json"


def listed(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def carry_posing(capture: Path, derived: Path) -> None:
    """Gives the summary of a capture, if it has one, to another that was made from it in the same frame."""
    if (capture / SUMMARY).is_file():
        with blaming(capture / SUMMARY):
            summary = read_json(capture / SUMMARY) | {"derived_from": os.path.relpath(capture, derived.parent)}
        (derived / SUMMARY).write_text(json.dumps(summary, indent=1))


def report_posing(report: Report, capture: Path | None, run: Path) -> None:
    """Adds the geodetic origin of a capture that was posed here, and all else if this run posed it."""
    if capture is None or not (capture / SUMMARY).is_file():
        return
    with blaming(capture / SUMMARY):
        summary = read_json(capture / SUMMARY)
        report.facts["geodetic_origin"] = origin = summary["geodetic_origin"]
        capture = Path(os.path.normpath(capture.parent / summary.pop("derived_from", capture.name)))
        if not capture.is_relative_to(run) or not capture.is_dir():
            return
        report.facts["posing"] = summary
        report.files.setdefault("Splat", run / "splat.ply")
        report.files["Capture"] = capture
        largest, *others = summary["pieces"]
        report.lines.append(f"{len(largest)} of {summary['photos']} photos are posed.")
        if origin:
            report.lines.append(
                f"The frame is in metres east, north and up from latitude {origin[0]:.7f}, longitude {origin[1]:.7f} "
                f"and altitude {origin[2]:.1f} m. The median camera is {summary['gps_error']:.2f} m from its GPS fix."
            )
        elif summary["gps_fixes"]:
            report.lines.append(
                "The GPS fixes are too few, close or rough to tell scale and north, so they are not used."
            )
        if others and not report.facts.get("transforms"):
            names = sorted(set().union(*others) - {*largest})
            report.lines.append(f"{len(names)} more form separate pieces, which were not trained on: {listed(names)}.")
            report.commands["Join"] = command("ns-train", "ground", "--reference", run, "--collections", capture)
