"""What a run says about its collections: in the reports, in the terminal, and to `ns-eval` and the viewer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from ns_ground.descent import Hypothesis
from ns_ground.drawing import distance_to, draw
from ns_ground.grounding import Outcome
from ns_splat.align.placement import Placement
from ns_splat.files.captures import load_photos
from ns_splat.host.account import Account
from ns_splat.progress import track
from ns_splat.report import Bars, Picture, Section
from ns_splat.report.plan import Colour, plan, tint
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import as_bytes
from ns_splat.scene.upright import up_of
from ns_splat.scene.viewing import evenly_spaced

TRIMMED = (230, 30, 30)
_MAPPED, _SHOWN, _SHOWN_PIXELS = 48, 3, 250_000
_EDGE = (0, 255, 120)


def tell(account: Account, gaussians: Gaussians[Tensor], outcomes: Sequence[Outcome]) -> None:
    account.facts["transforms"] = entries = [_entry(gaussians, outcome) for outcome in outcomes]
    table = [["Collection", "Photos", "Result", "Start", "Error before", "Error after", "Corners", "Tied to"]]
    for outcome, entry in zip(outcomes, entries, strict=True):
        name, evidence, photos = outcome.collection.name, outcome.evidence, len(outcome.collection.capture.shots)
        figures = ["", "", "", ""]
        if evidence is not None:
            figures = [entry["start"], f"{outcome.error_before:.3f}", f"{evidence.error:.3f}", f"{evidence.share:.0%}"]
        table.append(
            [name, str(photos), "refused" if outcome.reason else "placed", *figures, ", ".join(outcome.tied_to)]
        )
        if outcome.reason:
            account.failures.append(f"{outcome.collection.capture.path} is not placed: {outcome.reason}.")
        else:
            account.lines.append(
                "{}: {} photos placed (start: {}). Feature error {} to {}, {} of corners in place.".format(
                    name, photos, *figures
                )
            )
    text = (
        "A feature error of 1 is no better than rendering nothing. Corners is the share of the render's corners "
        "that are where the best photos have them. In the overlays, the render's edges are drawn on the photo."
    )
    account.sections.append(Section("Collections", text, table))
    judged = [(outcome, entry) for outcome, entry in zip(outcomes, entries, strict=True) if outcome.evidence]
    sections = [_section(gaussians, *pair) for pair in track(judged, "Drawing overlays")]
    account.sections += sections
    shares = [(entry["name"], entry["corners_in_place"]) for _, entry in judged]
    refused = [outcome.collection.name for outcome in outcomes if outcome.reason]
    account.plots.append(Bars("Corners in place", shares, "{:.0%}", refused))
    overlays = [
        replace(each.pictures[0][2], caption=f"{each.title}: the render's edges on a photo") for each in sections
    ]
    account.pictures = [*_map(gaussians, outcomes, entries), *overlays[:2]]


def trimmed(hypothesis: Hypothesis, names: Sequence[str]) -> list[str]:
    return [name for name, weight in zip(names, hypothesis.weights, strict=False) if not weight]


def _map(gaussians: Gaussians[Tensor], outcomes: Sequence[Outcome], entries: Sequence[dict[str, Any]]) -> list[Picture]:
    """The placed cameras on the reference, if there are any."""
    cameras, key = [], dict[str, Colour]()
    for outcome, entry in zip(outcomes, entries, strict=True):
        if at := outcome.world_from_source:
            key[entry["name"]] = colour = tint(len(key))
            dropped = {row["name"] for row in entry.get("compared_photos", ()) if row["trimmed"]}
            for shot in evenly_spaced(outcome.collection.capture.shots, _MAPPED):
                cameras.append((shot.camera.transformed(at), TRIMMED if shot.name in dropped else colour))
    if not cameras:
        return []
    cloud = gaussians.means.numpy(force=True) + gaussians.origin, (150, 150, 150)
    drawn = plan(up_of(gaussians, [camera for camera, _ in cameras]), [cloud], cameras)
    return [Picture("From above:", drawn, key | {"trimmed photos": TRIMMED})]


def _entry(gaussians: Gaussians[Tensor], outcome: Outcome) -> dict[str, Any]:
    collection, at, evidence = outcome.collection, outcome.world_from_source, outcome.evidence
    cameras = [shot.camera for shot in collection.capture.shots]
    eyes = np.reshape([camera.centre for camera in cameras], (-1, 3))
    size = (
        distance_to(gaussians, [camera.transformed(at) for camera in evenly_spaced(cameras, 32)]) / at.scale
        if at
        else 1.0
    )
    entry = Placement(collection.capture.path, at, eyes, size, outcome.reason, collection.given).entry()
    entry |= {"name": collection.name, "photos": len(cameras)}
    if evidence is None or outcome.sample is None:
        return entry
    names = [photo.name for photo in outcome.sample.photos]
    dropped, figures = trimmed(evidence.hypothesis, names), zip(names, evidence.errors, evidence.shares, strict=True)
    return entry | {
        "start": evidence.hypothesis.origin,
        "feature_error_before": outcome.error_before,
        "feature_error_after": evidence.error,
        "corners_in_place": evidence.share,
        "tied_to": outcome.tied_to,
        "compared_photos": [
            {"name": name, "feature_error": error, "corners_in_place": share, "trimmed": name in dropped}
            for name, error, share in figures
        ],
    }


def _section(gaussians: Gaussians[Tensor], outcome: Outcome, entry: dict[str, Any]) -> Section:
    assert outcome.evidence is not None
    compared, shots = entry["compared_photos"], {shot.name: shot for shot in outcome.collection.capture.shots}
    names = [row["name"] + ", trimmed" * row["trimmed"] for row in compared]
    faint = [name for name, row in zip(names, compared, strict=True) if row["trimmed"]]
    plots = [
        Bars(title, [(name, row[key]) for name, row in zip(names, compared, strict=True)], form, faint)
        for title, key, form in (
            ("Feature error", "feature_error", "{:.3f}"),
            ("Corners in place", "corners_in_place", "{:.0%}"),
        )
    ]
    shown, pictures = evenly_spaced(sorted(compared, key=lambda row: row["feature_error"]), _SHOWN), []
    for row, photo in zip(shown, load_photos([shots[row["name"]] for row in shown], _SHOWN_PIXELS), strict=True):
        render = as_bytes(draw(gaussians, photo.camera.transformed(outcome.evidence.world_from_source))[0])
        caption = photo.name + ", trimmed" * row["trimmed"]
        pictures.append([Picture(caption, photo.rgb), Picture("render", render), _overlay(photo.rgb, render)])
    text = f"Refused: {outcome.reason}. This is the best place that was found." if outcome.reason else ""
    return Section(outcome.collection.name, text, pictures=pictures, plots=plots)


def _overlay(photo: np.ndarray, render: np.ndarray) -> Picture:
    import cv2

    grey = cv2.GaussianBlur(render.mean(axis=2, dtype=np.float32), (0, 0), 1)
    edges = cv2.Canny((128 + 50 * (grey - grey.mean()) / (grey.std() + 1)).clip(0, 255).astype(np.uint8), 50, 110)
    return Picture("overlay", np.where(edges[..., None], np.array(_EDGE, np.uint8), photo))
