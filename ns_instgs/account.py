"""The method's part of a run's reports and last lines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ns_instgs import editing, figures
from ns_instgs.course import Outcome
from ns_splat.host.account import Account
from ns_splat.report import Bars, Picture, Section
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.viewing import evenly_spaced

_TIMED, _SHOWN = 16, 3


def add_to(account: Account, before: Gaussians[Tensor], outcome: Outcome, cameras: Sequence[Camera]) -> None:
    facts, scene = figures.facts(before, outcome), outcome.scene
    account.facts |= facts
    if not scene.templates:
        misfits = f"None of the {outcome.found} copies that were found fits a shared template well enough"
        line = f"{misfits if outcome.found else 'No repeated objects were found'}, so the splat is as it was."
        if outcome.found:
            line += " More steps, a larger --template-share or, if it had none, its photos (--data) may help."
        account.lines.append(line)
        return
    rates = [figures.frame_rate(each, evenly_spaced(cameras, _TIMED)) for each in (InstancedScene(before), scene)]
    account.facts |= {"fps_before": rates[0], "fps_after": rates[1]}
    count, factors = sum(len(template.placements) for template in scene.templates), facts["factors"]
    templates = f"{len(scene.templates)} template{'s' * (len(scene.templates) > 1)}"
    account.lines.append(f"{count} instances of {templates}: {_saving(facts)}.")
    account.lines.append(f"The whole scene: {_saving(facts, 'scene_')}.")
    if outcome.found > count:
        account.lines.append(
            f"Of the {outcome.found} copies found, {outcome.found - count} did not fit and stayed plain."
        )
    sizes = [("input", facts["bytes_before"] / 1e6), ("result", facts["bytes_after"] / 1e6)]
    account.plots.append(Bars("Memory of the repeats", sizes, "{:.3g} MB", ["input"]))
    text = (
        f"Sharing gives {factors['sharing']:.1f}x, leaner templates {factors['leaner_template']:.1f}x"
        f" and compact numbers {factors['compact_numbers']:.1f}x."
        f" Instanced, the scene renders at {rates[1]:.0f} frames a second, and the input at {rates[0]:.0f}."
        " The other counts and frame rates on this page are those of the expanded scene."
    )
    table = [["Template", "Label", "Instances", "Gaussians", "Memory"]] + [
        [str(number), entry["label"], str(len(entry["instances"])), f"{entry['gaussians']:,}", _saving(entry)]
        for number, entry in enumerate(facts["templates"], 1)
    ]
    tinted = editing.tinted(scene)
    shown = evenly_spaced(cameras, _SHOWN)
    account.pictures = [Picture("Tinted by instance", as_bytes(render(tinted, each).image)) for each in shown]
    account.sections.append(Section("Repeats", text, table))


def _saving(facts: dict[str, Any], prefix: str = "") -> str:
    old, new = facts[f"{prefix}bytes_before"], facts[f"{prefix}bytes_after"]
    return f"{new / 1e6:.3g} MB in place of {old / 1e6:.3g} MB, {old / new:.1f}x smaller"
