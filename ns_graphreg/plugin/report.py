"""A run's reports and last lines."""

import logging
from typing import Any

import numpy as np

from ns_graphreg.results import ALIGNED, START, placements_in, psnr_by_source, sources_in
from ns_splat.align.distances import degrees_between
from ns_splat.align.placement import Placement, placement_facts
from ns_splat.job.base import Job
from ns_splat.report import Picture, Section, Wipe, command
from ns_splat.report.plan import plan, tint
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.upright import up_of

logger = logging.getLogger("ns_splat.graphreg")

_NOTICEABLE = 0.5  # dB


def fill_report(job: Job, merged: bool) -> None:
    assert job.before is not None
    report = job.report
    inputs = job.findings["inputs"]
    pairs = job.findings["pairs"]
    placements = placements_in(job.findings)
    quality = psnr_by_source(job.background, job.before, job.findings, job.views.held_out_photos) if merged else {}
    report.facts |= placement_facts(placements, placements[0].source, placements[0].capture) | {
        "exposure_gains": [entry.get("gain") for entry in inputs],
        "bent": [entry.get("bent", False) for entry in inputs],
        "pairs": [{key: value for key, value in pair.items() if not hasattr(value, "shape")} for pair in pairs],
        "psnr_by_source": quality,
    }
    # Without held-out photos, the score would be on the training views, which here mix photos and renders.
    mixed = len({entry["photos"] for entry in inputs if entry["placement"]["accepted"]}) > 1
    report.scored = merged and (bool(job.views.held_out_photos) or not mixed)
    report.before = "union"
    report.sections += [_inputs(inputs, placements), _pairs(pairs), *([_quality(quality)] if quality else [])]

    sources = dict(sources_in(job.before, job.findings))
    clouds = [(rows.means.numpy(force=True) + rows.origin, tint(number - 1)) for number, rows in sources.items()]
    drawn = plan(up_of(job.background, job.views.train_cameras), clouds)
    report.pictures.append(Picture("The inputs from above", drawn, {f"input {n}": tint(n - 1) for n in sources}))
    size = f", and merged into {len(job.background) / len(job.before):.0%} of their Gaussians" if merged else ""
    report.outcome = f"{len(sources)} of {len(inputs)} splats are placed{size}."
    if len(sources) == 1:
        report.outcome = "No splat could be placed on the first, so the result is the first alone."
    report.lines += [f"Splat {n}: {_place(placements[n - 1], inputs[n - 1])}." for n in list(sources)[1:]]
    for number, row in quality.items():
        if (loss := row.get("alone", 0) - row["merged"]) > _NOTICEABLE:
            remedy = (
                "Try a larger --budget." if job.options.budget else "The place may have changed, or try more steps."
            )
            logger.warning(f"The merge is {loss:.1f} dB below splat {number} on its photos. {remedy}")
    if (job.folder / ALIGNED).is_dir():
        report.files["Aligned"] = job.folder / ALIGNED
    if len(sources) < len(inputs):
        _add_failures(job, placements)


def _add_failures(job: Job, placements: list[Placement]) -> None:
    """Why splats were left out, and the command that may place them."""
    report = job.report
    report.failures += [f"{each.source} was left out: {each.reason}." for each in placements if not each.accepted]
    splats = [each.source for each in placements]
    flags = job.options.flags("splats", "start", "holdout")
    if mirrored := [index for index, entry in enumerate(job.findings["inputs"]) if entry.get("mirrored")]:
        report.failures.append("Mirror the one that is the wrong way round, and run graphreg again with that.")
        mended = job.folder / "mirrored.ply"
        report.commands["Mirror"] = command("ns-splat", "transform", splats[mirrored[0]], mended, "--mirror", "x")
        splats[mirrored[0]] = mended
    else:
        report.failures.append("To place it, pick point pairs in the viewer's panel, and pass their file as --start.")
        report.commands["View"] = command("ns-viewer", "--load-config", job.folder / "config.yml")
        flags = ["--start", str(job.folder / START), *flags]
    report.commands["Then"] = command("ns-train", "graphreg", "--splats", *splats, *flags)


def _place(placement: Placement, entry: dict[str, Any]) -> str:
    if (pose := placement.world_from_source) is None:
        return "left out"
    bent = ", and bent to undo its drift" if entry.get("bent") else ""
    if np.array_equal(pose.matrix, np.eye(4)):
        return f"stays where it is{bent}"
    return f"turned by {degrees_between(pose, Similarity()):.2f} degrees and scaled by {pose.scale:.5g}{bent}"


def _inputs(inputs: list[dict[str, Any]], placements: list[Placement]) -> Section:
    table = [["Input", "Gaussians", "Objects", "Place", "Exposure gain"]]
    for number, (entry, placement) in enumerate(zip(inputs, placements, strict=True), 1):
        gain = " ".join(f"{value:.2f}" for value in entry.get("gain", ()))
        objects = str(entry.get("object_count", len(entry["objects"])) or "")
        table.append(
            [f"{number}: {placement.source}", f"{entry['gaussians']:,}", objects, _place(placement, entry), gain]
        )
    pictures = [Picture(f"Input {number}", entry["picture"].numpy()) for number, entry in enumerate(inputs, 1)]
    return Section("Inputs", table=table, pictures=[pictures[start : start + 4] for start in range(0, len(inputs), 4)])


def _pairs(pairs: list[dict[str, Any]]) -> Section:
    table = [["Pair", "Matched objects", "Matched keypoints", "NCC", "Conflict"]]
    wipes = []
    for pair in pairs:
        name = "{} and {}".format(*pair["inputs"])
        if "reason" in pair:
            table.append([f"{name}: {pair['reason']}", "", "", "", ""])
            continue
        objects = pair.get("matched_objects", 0)
        figures = str(objects or ""), str(len(pair.get("matched", ())) - objects), f"{pair['likeness']:.2f}"
        unused = "" if pair["used"] else ": not used, as it does not agree with the other pairs or reach input 1"
        table.append([name + unused, *figures, f"{pair['conflict']:.0%}"])
        if "pictures" in pair:
            sides = (
                Picture(f"Input {n}", rgb.numpy()) for n, rgb in zip(pair["inputs"], pair["pictures"], strict=True)
            )
            wipes.append([Wipe(f"Inputs {name} from one place", *sides)])
    text = "Lines that run on across the divider show that a pair is aligned."
    return Section("Registration", text if wipes else "", table, wipes)


def _quality(quality: dict[int, dict[str, float]]) -> Section:
    table = [["Input", "That input alone", "Plain union", "Merged"]]
    for number, row in quality.items():
        table.append(
            [str(number), *(f"{row[key]:.2f} dB" if key in row else "" for key in ("alone", "union", "merged"))]
        )
    text = "PSNR on each input's held-out photos. If no input has photos, their own renders stand in."
    return Section("Merge", text, table)
