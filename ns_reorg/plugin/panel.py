"""The viewer's panel: the splat before and after, in colour or as a heat map of blending depth."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from ns_reorg.blending_depth import blending_depth, heat, top_of
from ns_splat.host.model import cropped
from ns_splat.host.viewer.marks import divided
from ns_splat.host.viewer.panel import MethodPanel
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians

_BEFORE = "Before"
_AFTER = "After"
_BOTH = "Before | after"
_HEIGHT = 720  # Small pictures blend more Gaussians a pixel, so all are counted as if they had this many rows.
_COARSER = 4  # The heat map's cells, in the viewer's pixels.


class Panel(MethodPanel):
    title = "reorg"
    _top = 0

    def build(self, gui: Any) -> None:
        self._show = self.redrawing(gui.add_dropdown("Show", (_AFTER, _BEFORE, _BOTH)), self._arrange)
        self._divide = self.redrawing(gui.add_slider("Divider", 0.0, 1.0, 0.01, 0.4, visible=False))
        hint = f"How many Gaussians each pixel blends, in a picture {_HEIGHT} pixels high"
        self._heat = self.redrawing(gui.add_checkbox("Blending depth", False, hint=hint), self._arrange)
        self._legend = gui.add_markdown("", visible=False)
        self._figures = gui.add_markdown("")

    def outputs(
        self, draw: Callable[..., dict[str, Tensor]], camera: Camera, box: OrientedBox | None
    ) -> dict[str, Tensor]:
        before = self.model.before
        after = self.model.gaussians
        splats = {_AFTER: after} if before is None else {_BEFORE: before, _AFTER: after}
        shown = [self._show.value] if self._show.value in splats else list(splats)
        lines = {name: f"{name}: {len(splat):,} Gaussians" for name, splat in splats.items()}
        outputs = [draw(splats[name], camera, box) for name in shown]
        if self._heat.value:
            depths = {name: _counted(cropped(splat, box), camera) for name, splat in splats.items()}
            self._set_scale(top_of(*depths.values()))
            lines = {name: f"{name}: {each.mean():.1f} on average" for name, each in depths.items()}
            for name, output in zip(shown, outputs, strict=True):
                colours = heat(depths[name] / self._top).permute(2, 0, 1)[None]
                output["rgb"] = F.interpolate(colours, output["rgb"].shape[:2], mode="bilinear")[0].permute(1, 2, 0)
        self._figures.content = "  \n".join(lines.values()) if before is not None else "The first splat is training."
        if len(outputs) == 1:
            return outputs[0]
        column = round(self._divide.value * camera.width)
        both = {key: torch.cat([left[:, :column], outputs[1][key][:, column:]], 1) for key, left in outputs[0].items()}
        both["rgb"] = divided(both["rgb"], column, *shown)
        return both

    def _arrange(self) -> None:
        self._divide.visible = self._show.value == _BOTH
        self._legend.visible = self._heat.value
        if not self._heat.value:
            self._top = 0

    def _set_scale(self, top: int) -> None:
        """Sets the top of the heat map. It stays while the map is on, so that a colour means the same in every view."""
        if self._top:
            return
        self._top = top
        stops = ", ".join("rgb({:.0f}, {:.0f}, {:.0f})".format(*rgb) for rgb in 255 * heat(torch.linspace(0, 1, 9)))
        labels = "".join(f"<span>{label}</span>" for label in (0, f"{top // 2} a pixel", f"{top}+"))
        self._legend.content = (
            f"<div style={{{{height: 12, background: 'linear-gradient(to right, {stops})'}}}} />\n"
            f"<div style={{{{display: 'flex', justifyContent: 'space-between', fontSize: 13}}}}>{labels}</div>"
        )


def _counted(gaussians: Gaussians[Tensor], camera: Camera) -> Tensor:
    stride = max(1, round(_COARSER * _HEIGHT / camera.height))
    resized = camera.resized(max(1, round(camera.width * _HEIGHT / camera.height)), _HEIGHT)
    return blending_depth(gaussians, resized, stride).float()
