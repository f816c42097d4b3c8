"""What a run says about its collections: in the reports, in the terminal, and to `ns-eval` and the viewer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ns_ground.descent import Hypothesis
from ns_ground.drawing import distance_to, draw
from ns_ground.grounding import Outcome
from ns_splat.align.placement import Placement
from ns_splat.files.captures import load_photos
from ns_splat.host.account import Account
from ns_splat.host.report import Picture, Section
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import as_bytes
from ns_splat.scene.viewing import spread

_SHOWN, _SHOWN_PIXELS = 4, 250_000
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
    account.sections += [_section(gaussians, *pair) for pair in zip(outcomes, entries, strict=True) if pair[0].evidence]


def trimmed(hypothesis: Hypothesis, names: Sequence[str]) -> list[str]:
    return [name for name, weight in zip(names, hypothesis.weights, strict=False) if not weight]


def _entry(gaussians: Gaussians[Tensor], outcome: Outcome) -> dict[str, Any]:
    collection, at, evidence = outcome.collection, outcome.world_from_source, outcome.evidence
    cameras = [shot.camera for shot in collection.capture.shots]
    eyes = np.reshape([camera.centre for camera in cameras], (-1, 3))
    size = distance_to(gaussians, [camera.transformed(at) for camera in spread(cameras, 32)]) / at.scale if at else 1.0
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
    table = [["Photo", "Feature error", "Corners in place", "Trimmed"]] + [
        [row["name"], f"{row['feature_error']:.3f}", f"{row['corners_in_place']:.0%}", "trimmed" * row["trimmed"]]
        for row in compared
    ]
    shown, pictures = spread(sorted(compared, key=lambda row: row["feature_error"]), _SHOWN), []
    for row, photo in zip(shown, load_photos([shots[row["name"]] for row in shown], _SHOWN_PIXELS), strict=True):
        render = as_bytes(draw(gaussians, photo.camera.transformed(outcome.evidence.world_from_source))[0])
        caption = photo.name + ", trimmed" * row["trimmed"]
        pictures.append([Picture(caption, photo.rgb), Picture("render", render), _overlay(photo.rgb, render)])
    text = f"Refused: {outcome.reason}. This is the best place that was found." if outcome.reason else ""
    return Section(outcome.collection.name, text, table, pictures)


def _overlay(photo: np.ndarray, render: np.ndarray) -> Picture:
    import cv2

    grey = cv2.GaussianBlur(render.mean(axis=2, dtype=np.float32), (0, 0), 1)
    edges = cv2.Canny((128 + 50 * (grey - grey.mean()) / (grey.std() + 1)).clip(0, 255).astype(np.uint8), 50, 110)
    return Picture("overlay", np.where(edges[..., None], np.array(_EDGE, np.uint8), photo))
