"""A reorganised splat as a nerfstudio model. Runs store this class's import path, so it must not move."""

from __future__ import annotations

from typing import Any

from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from ns_splat.host.model import SplatModel
from ns_splat.scene.camera import Camera


class ReorgModel(SplatModel):
    def populate_modules(self) -> None:
        from ns_reorg.plugin.panel import Panel

        super().populate_modules()
        self.panel = Panel()

    def outputs_of(self, gaussians: Any, camera: Camera, box: OrientedBox | None) -> dict[str, Tensor]:
        draw = super().outputs_of
        return self.panel.outputs(draw, camera, box) if self.panel.opened else draw(gaussians, camera, box)
