"""What `reorg` adds to a run's reports."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ns_reorg.blending_depth import blending_depth, heat, top_of
from ns_splat.progress import track
from ns_splat.report import Bars, Picture, Report, Section, Wipe
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import as_bytes
from ns_splat.scene.viewing import evenly_spaced

_VIEWS = 3
_CELLS = 40_000  # The size of a heat map.


def add_blending_depth(
    report: Report, before: Gaussians[Tensor], after: Gaussians[Tensor], cameras: Sequence[Camera]
) -> None:
    """Adds the blending depth of both splats in a few of the cameras."""
    rows = []
    for camera in track(evenly_spaced(cameras, _VIEWS), "Counting blended Gaussians"):
        stride = math.ceil(math.sqrt(camera.width * camera.height / _CELLS))
        rows.append([blending_depth(splat, camera, stride).float() for splat in (before, after)])
    old, new = (float(torch.stack([row[side].mean() for row in rows]).mean()) for side in (0, 1))
    report.facts |= {"blending_depth_before": old, "blending_depth_after": new}
    report.plots.append(Bars("Blending depth", [("input", old), ("result", new)], "{:.1f}", ["input"]))
    top = top_of(*(depths for row in rows for depths in row))

    def mapped(name: str, depths: Tensor) -> Picture:
        return Picture(f"{name}, mean {depths.mean():.1f}", as_bytes(heat(depths / top)))

    wipes = [Wipe("Gaussians a pixel", mapped("Input", row[0]), mapped("Result", row[1])) for row in rows[::2]]
    text = f"How many Gaussians each pixel blends: black is none, and yellow {top} or more. Fewer render faster."
    report.sections.append(Section("Blending depth", text, pictures=[wipes]))
