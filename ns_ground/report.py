"""What a run says about its collections, in the reports and in the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ns_ground.features.renderer import Renderer
from ns_ground.optimisation.descent import Hypothesis
from ns_ground.outcome import Outcome
from ns_ground.reference import Reference
from ns_ground.single_photos import is_photo
from ns_splat.align.placement import Placement
from ns_splat.files.captures import load_photos
from ns_splat.progress import track
from ns_splat.report import Bars, Picture, Report, Section, Wipe
from ns_splat.report.plan import Colour, plan, tint
from ns_splat.scene.rendering import as_bytes
from ns_splat.scene.upright import up_of
from ns_splat.scene.viewing import evenly_spaced

TRIMMED = (230, 30, 30)
_EDGE = (0, 255, 120)
_EXPLANATION = (
    "A feature error of 1 is no better than rendering nothing. Corners is the share of the render's corners "
    "that are where the best photos have them. A collection is placed as a whole, or adjusted photo by photo."
)


def fill_report(report: Report, reference: Reference, outcomes: Sequence[Outcome]) -> list[Placement]:
    placements = [_placement(reference.whole, outcome) for outcome in outcomes]
    table = [["Collection", "Photos", "Result", "Start", "Error before", "Error after", "Corners", "Tied to"]]
    report.sections.append(Section("Collections", _EXPLANATION, table))
    shares = []
    for outcome, placement in zip(track(outcomes, "Drawing overlays"), placements, strict=True):
        name = outcome.collection.name
        figures = ["", "", "", ""]
        if best := outcome.evidence:
            figures = [best.hypothesis.origin, f"{outcome.error_before:.3f}", f"{best.error:.3f}", f"{best.share:.0%}"]
            shares.append((name, best.share))
            report.sections.append(_section(reference.whole, outcome, placement.details["compared_photos"]))
            report.pictures.append(report.sections[-1].pictures[0][0])
        result = "refused" if outcome.reason else "adjusted" if best and best.adjusted else "placed"
        table.append([name, str(placement.details["photos"]), result, *figures, ", ".join(outcome.tied_to)])
        if outcome.reason:
            # The model of a single photo is the run's own, and its path does not tell which photo it has.
            named = outcome.collection.given if is_photo(outcome.collection.given) else placement.source
            report.failures.append(f"{named} is not placed: {outcome.reason}.")
        else:
            report.lines.append(f"{name}: {placement.details['photos']} photos, {figures[3]} of corners in place.")
    placed = [placement for placement in placements if placement.accepted]
    photos = sum(placement.details["photos"] for placement in placed)
    report.outcome = f"Placed {len(placed)} of {len(placements)} collections, with {photos} photos in all."
    report.plots.append(Bars("Corners in place", shares, "{:.0%}", [o.collection.name for o in outcomes if o.reason]))
    report.pictures = [*_map(reference.whole, outcomes, placements), *report.pictures[:2]]
    report.scored = False
    return placements


def trimmed(hypothesis: Hypothesis, names: Sequence[str]) -> list[str]:
    return [name for name, weight in zip(names, hypothesis.weights, strict=False) if not weight]


def _placement(renderer: Renderer, outcome: Outcome) -> Placement:
    collection = outcome.collection
    at = outcome.world_from_source
    cameras = [shot.camera for shot in collection.capture.shots]
    details: dict[str, Any] = {"name": collection.name, "photos": len(cameras)}
    if (evidence := outcome.evidence) and outcome.search:
        names = [photo.name for photo in outcome.search.meta.photos]
        dropped = trimmed(evidence.hypothesis, names)
        details |= {
            "start": evidence.hypothesis.origin,
            "feature_error_before": outcome.error_before,
            "feature_error_after": evidence.error,
            "corners_in_place": evidence.share,
            "adjusted": bool(evidence.adjusted),
            "tied_to": outcome.tied_to,
            "compared_photos": [
                {"name": name, "feature_error": error, "corners_in_place": share, "trimmed": name in dropped}
                for name, error, share in zip(names, evidence.errors.tolist(), evidence.shares.tolist(), strict=True)
            ],
        }
    centres = np.reshape([camera.centre for camera in cameras], (-1, 3))
    size = renderer.distance([each.transformed(at) for each in evenly_spaced(cameras, 32)]) / at.scale if at else 1.0
    return Placement(collection.capture.path, at, centres, size, outcome.reason, collection.given, details)


def _map(renderer: Renderer, outcomes: Sequence[Outcome], placements: Sequence[Placement]) -> list[Picture]:
    """The placed cameras on the reference, if there are any."""
    cameras = []
    key: dict[str, Colour] = {}
    for outcome, placement in zip(outcomes, placements, strict=True):
        if at := outcome.world_from_source:
            key[outcome.collection.name] = colour = tint(len(key))
            dropped = {row["name"] for row in placement.details["compared_photos"] if row["trimmed"]}
            for shot in evenly_spaced(outcome.collection.capture.shots, 48):
                cameras.append((shot.camera.transformed(at), TRIMMED if shot.name in dropped else colour))
    if not cameras:
        return []
    cloud = renderer.gaussians.means.numpy(force=True) + renderer.gaussians.origin, (150, 150, 150)
    drawn = plan(up_of(renderer.gaussians, [camera for camera, _ in cameras]), [cloud], cameras)
    return [Picture("The placed cameras, from above", drawn, key | {"trimmed photos": TRIMMED})]


def _section(renderer: Renderer, outcome: Outcome, compared: list[dict[str, Any]]) -> Section:
    """Each compared photo's figures, and the best, a middle and the worst photo beside the render."""
    assert outcome.evidence is not None
    labels = {row["name"]: row["name"] + ", trimmed" * row["trimmed"] for row in compared}
    faint = [label for name, label in labels.items() if label != name]
    plots = [
        Bars("Feature error", [(labels[row["name"]], row["feature_error"]) for row in compared], "{:.3f}", faint),
        Bars("Corners in place", [(labels[row["name"]], row["corners_in_place"]) for row in compared], "{:.0%}", faint),
    ]
    shots = {shot.name: shot for shot in outcome.evidence.adjusted or outcome.collection.capture.shots}
    shown = evenly_spaced(sorted(compared, key=lambda row: row["feature_error"]), 3)
    pictures: list[list[Picture | Wipe]] = []
    for photo in load_photos([shots[row["name"]] for row in shown], 250_000):
        render = as_bytes(renderer.rgbd(photo.camera.transformed(outcome.evidence.world_from_source))[0])
        caption = f"{outcome.collection.name}: {labels[photo.name]}"
        wipe = Wipe(caption, Picture("Photo", photo.rgb), Picture("Reference", render))
        pictures.append([wipe, Picture("The reference's edges on the photo", _overlay(photo.rgb, render))])
    text = f"Refused: {outcome.reason}. This is the best place that was found." if outcome.reason else ""
    return Section(outcome.collection.name, text, pictures=pictures, plots=plots)


def _overlay(photo: np.ndarray, render: np.ndarray) -> np.ndarray:
    import cv2

    grey = cv2.GaussianBlur(render.mean(axis=2, dtype=np.float32), (0, 0), 1)
    edges = cv2.Canny((128 + 50 * (grey - grey.mean()) / (grey.std() + 1)).clip(0, 255).astype(np.uint8), 50, 110)
    return np.where(edges[..., None], np.array(_EDGE, np.uint8), photo)
