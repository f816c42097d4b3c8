"""A run's reports and last lines."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from ns_graphreg.findings import sources_in
from ns_graphreg.panel import START
from ns_graphreg.pipeline import GraphRegPipeline
from ns_splat.align.solving import degrees_between
from ns_splat.host.account import Account
from ns_splat.host.results import command
from ns_splat.report import Picture, Section
from ns_splat.report.plan import plan, tint
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.upright import up_of

logger = logging.getLogger("ns_splat.graphreg")

_NOTICEABLE = 0.5  # dB
_TILE = 48
_HELP = "To place it, pick point pairs in the viewer's panel, and pass the file that it saves as --start."


def account(pipeline: GraphRegPipeline, merged: bool) -> Account:
    model = pipeline.model
    inputs, pairs = model.findings["inputs"], model.findings["pairs"]
    placements = [entry["placement"] for entry in inputs]
    quality = pipeline.psnr_by_source() if merged else {}
    facts = {
        "transforms": placements,
        "frame": {key: placements[0][key] for key in ("source", "capture")},
        "exposure_gains": [entry.get("gain") for entry in inputs],
        "pairs": [{key: value for key, value in pair.items() if not hasattr(value, "shape")} for pair in pairs],
        "psnr_by_source": quality,
    }
    sections = [_inputs(inputs), _pairs(pairs), *([_quality(quality)] if quality else [])]
    placed = [(number, entry) for number, entry in enumerate(placements, 1) if entry["accepted"]]
    lines = [f"Splat {number}: {_place(entry)}." for number, entry in placed[1:]]
    failures = [f"{entry['source']} was left out: {entry['reason']}." for entry in placements if not entry["accepted"]]
    for number, row in quality.items():
        if (loss := row.get("alone", 0) - row["merged"]) > _NOTICEABLE:
            logger.warning(f"The merge is {loss:.1f} dB below splat {number} on its photos. Try a larger --budget.")
    told = Account(facts, sections, lines=lines, pictures=_glance(pipeline), scored=merged, before="union")
    if failures:
        start = pipeline.datamanager.get_datapath() / START
        told.failures = [*failures, _HELP]
        splats, flags = [entry["source"] for entry in placements], model.findings.get("flags", ())
        told.commands["Then"] = command("ns-train", "graphreg", "--splats", *splats, "--start", start, *flags)
    elif not merged:
        told.files["Aligned"] = pipeline.datamanager.get_datapath() / "aligned"
    return told


def _glance(pipeline: GraphRegPipeline) -> list[Picture]:
    """Where the inputs lie, and the union beside the result."""
    model, cameras = pipeline.model, pipeline.datamanager.train_cameras
    sources = dict(sources_in(model.before, model.findings))
    clouds = [(rows.means.numpy(force=True) + rows.origin, tint(number - 1)) for number, rows in sources.items()]
    key = {f"input {number}": tint(number - 1) for number in sources}
    splats = (
        {"result": model.gaussians}
        if len(model.gaussians) == len(model.before)
        else {"union": model.before, "result": model.gaussians}
    )
    views = [Picture(name, as_bytes(render(splat, cameras[len(cameras) // 2]).image)) for name, splat in splats.items()]
    return [Picture("From above:", plan(up_of(model.gaussians, cameras), clouds), key), *views]


def _place(entry: dict[str, Any]) -> str:
    if not entry["accepted"]:
        return "left out"
    pose = Similarity.from_matrix(entry["world_from_source"])
    if np.array_equal(entry["world_from_source"], np.eye(4)):
        return "stays where it is"
    return f"turned by {degrees_between(pose, Similarity()):.2f} degrees and scaled by {pose.scale:.5g}"


def _inputs(inputs: list[dict[str, Any]]) -> Section:
    table = [["Input", "Gaussians", "Objects", "Place", "Exposure gain"]]
    for number, entry in enumerate(inputs, 1):
        gain = " ".join(f"{value:.2f}" for value in entry.get("gain", ()))
        counts = f"{entry['gaussians']:,}", str(entry.get("object_count", len(entry["objects"])) or "")
        table.append([f"{number}: {entry['placement']['source']}", *counts, _place(entry["placement"]), gain])
    pictures = [Picture(f"input {number}", entry["picture"].numpy()) for number, entry in enumerate(inputs, 1)]
    return Section("Inputs", table=table, pictures=[pictures[start : start + 4] for start in range(0, len(inputs), 4)])


def _pairs(pairs: list[dict[str, Any]]) -> Section:
    table, pictures = [["Pair", "Matched objects", "Matched keypoints", "Likeness", "Conflict"]], []
    for pair in pairs:
        first, second = pair["inputs"]
        if "reason" in pair:
            table.append([f"{first} and {second}: {pair['reason']}", "", "", "", ""])
            continue
        objects = pair.get("matched_objects", 0)
        figures = str(objects or ""), str(len(pair.get("matched", ())) - objects), f"{pair['likeness']:.2f}"
        unused = "" if pair["used"] else ": not used, as it does not agree with the other pairs or reach input 1"
        table.append([f"{first} and {second}{unused}", *figures, f"{pair['conflict']:.0%}"])
        if "pictures" in pair:
            one, other = pair["pictures"].numpy()
            tiles = (np.indices(one.shape[:2]) // _TILE).sum(axis=0) % 2 == 0
            both = Picture("both, in a chequerboard", np.where(tiles[..., None], one, other))
            pictures.append([Picture(f"input {first}", one), Picture(f"input {second}, from there", other), both])
    text = "Lines that run on across the chequerboard's tiles show that a pair is aligned."
    return Section("Registration", text if pictures else "", table, pictures)


def _quality(quality: dict[int, dict[str, float]]) -> Section:
    names = ("alone", "union", "merged")
    rows = [
        [str(number), *(f"{row[name]:.2f} dB" if name in row else "" for name in names)]
        for number, row in quality.items()
    ]
    text = "PSNR on each input's held-out photos. An input without photos is stood in for by its own renders."
    return Section("Merge", text, [["Input", "That input alone", "Plain union", "Merged"], *rows])
