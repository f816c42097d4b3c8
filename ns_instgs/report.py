"""What instancing saved, and how a run reports it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ns_instgs import editing
from ns_instgs.course import Outcome
from ns_splat.report import Bars, Picture, Report, Section, Wipe
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import OFFSET_PLANES, SHAPE_PLANES, InstancedScene
from ns_splat.scene.levels import held_bytes
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.viewing import evenly_spaced


def add_savings(report: Report, before: Gaussians[Tensor], outcome: Outcome, cameras: Sequence[Camera]) -> None:
    """Adds the memory that was saved, and pictures of what was found. Scores and frame rates are the job's."""
    scene = outcome.scene
    facts = savings(before, outcome)
    report.facts |= facts
    if not outcome.found:
        report.outcome = "No repeated objects were found, so the splat is as it was."
        return
    if not scene.templates:
        report.outcome = f"None of the {outcome.found} copies found fits a shared template, so the splat is as it was."
        report.lines.append("More steps, a larger --template-share or, if it had none, its photos (--data) may help.")
        return

    count = sum(len(template.placements) for template in scene.templates)
    templates = f"{len(scene.templates)} template{'s' * (len(scene.templates) > 1)}"
    report.outcome = f"{count} instances of {templates} take {_saving(facts)}."
    report.lines.append(f"The whole scene takes {_saving(facts, 'scene_')}.")
    given, left = (facts[f"background_gaussians_{when}"] for when in ("before", "after"))
    if left < given:
        report.lines.append(f"The background was merged from {given:,} Gaussians into {left:,}.")
    if outcome.found > count:
        report.lines.append(f"Of the {outcome.found} copies found, {outcome.found - count} did not fit and stay plain.")
    sizes = [("input", facts["bytes_before"] / 1e6), ("result", facts["bytes_after"] / 1e6)]
    report.plots.append(Bars("Memory of the repeats", sizes, "{:.3g} MB", ["input"]))

    shown = {"Result": scene, "Instances": editing.tinted(scene)}
    first, *others = (
        Wipe(
            "The result, and each instance in a colour of its own.",
            *(Picture(name, as_bytes(render(each, camera).image)) for name, each in shown.items()),
        )
        for camera in evenly_spaced(cameras, 3)
    )
    report.pictures.append(first)
    factors = facts["factors"]
    text = (
        f"Sharing gives {factors['sharing']:.1f}x, leaner templates {factors['leaner_template']:.1f}x"
        f" and compact numbers {factors['compact_numbers']:.1f}x."
        f" Levels of detail take {1 / factors['levels_of_detail']:.1f}x back, and draw distant instances faster."
        " The result's frame rate on this page is that of the instanced scene. Its count of Gaussians includes every"
        " instance's."
    )
    table = [["Template", "Label", "Instances", "Gaussians", "Memory"]] + [
        [str(number), entry["label"], str(len(entry["instances"])), f"{entry['gaussians']:,}", _saving(entry)]
        for number, entry in enumerate(facts["templates"], 1)
    ]
    report.sections.append(Section("Repeats", text, table, [others]))


def savings(before: Gaussians[Tensor], outcome: Outcome) -> dict[str, Any]:
    """The method's keys of `report.json`."""
    scene = outcome.scene
    predicted = outcome.predicted.instances if outcome.predicted else []
    on_photos = outcome.on_photos.instances if outcome.on_photos else []
    row_floats = SHAPE_PLANES + 3 * before.sh.shape[2]
    templates: list[dict[str, Any]] = []
    at_mean_size = at_own_size = 0.0
    for template, copies, *losses in zip(scene.templates, outcome.replaced, predicted, on_photos, strict=True):
        instances = [
            {
                "world_from_template": placement.matrix.tolist(),
                "centre": placement.translation.tolist(),
                "gaussians_before": len(rows),
                "predicted_psnr_gain": -in_new_views,
                "training_psnr_gain": -in_photos if math.isfinite(in_photos) else None,
            }
            for placement, rows, in_new_views, in_photos in zip(template.placements, copies, *losses, strict=True)
        ]
        shared_floats = row_floats + OFFSET_PLANES * len(copies)
        at_mean_size += 4 * shared_floats * sum(map(len, copies)) / len(copies)
        at_own_size += 4 * shared_floats * len(template)
        sizes = {"bytes_before": 4 * row_floats * sum(map(len, copies)), "bytes_after": held_bytes(scene, template)}
        templates.append({"label": template.label, "gaussians": len(template), **sizes, "instances": instances})
    old, new = (sum(entry[key] for entry in templates) for key in ("bytes_before", "bytes_after"))
    stored = sum(template.nbytes for template in scene.templates)
    steps = {
        "sharing": (old, at_mean_size),
        "leaner_template": (at_mean_size, at_own_size),
        "compact_numbers": (at_own_size, stored),
        "levels_of_detail": (stored, new),
    }
    return {
        "templates": templates,
        "copies_found": outcome.found,
        "bytes_before": old,
        "bytes_after": new,
        "factors": {name: larger / smaller if templates else 1.0 for name, (larger, smaller) in steps.items()},
        "scene_bytes_before": InstancedScene(before).nbytes,
        "scene_bytes_after": scene.nbytes - stored + new,
        "background_gaussians_before": len(before) - sum(len(rows) for own in outcome.replaced for rows in own),
        "background_gaussians_after": len(scene.background),
    }


def _saving(facts: dict[str, Any], prefix: str = "") -> str:
    old, new = (facts[f"{prefix}bytes_{when}"] for when in ("before", "after"))
    return f"{new / 1e6:.3g} MB in place of {old / 1e6:.3g} MB, {old / new:.1f}x less"
