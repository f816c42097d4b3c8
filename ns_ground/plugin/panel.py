"""The viewer's panel: each collection's cameras, the features in colour, and a photo over the render."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ns_ground.features.renderer import cell_centres
from ns_ground.findings import camera_of
from ns_ground.report import TRIMMED
from ns_splat.host.viewer.marks import Marks, marked
from ns_splat.host.viewer.panel import MethodPanel, legend
from ns_splat.report.plan import Colour, tint
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians

_NONE = "none"
_FRUSTUM = 0.06  # viewing distances
_HEADROOM = 0.25  # viewing distances
_EDGES = [(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (2, 3), (3, 4), (4, 1)]


class Collections(MethodPanel):
    title = "ground"

    def build(self, gui: Any) -> None:
        self._reach = self.model.frame.distance / self.model.frame.scale
        self._show_cameras = self.redrawing(gui.add_checkbox("Cameras", True))
        self._legend = gui.add_markdown("")
        hint = "All cameras at once, without the ceiling or sky"
        self._above = self.redrawing(gui.add_checkbox("From above", False, hint=hint), self._look_from_above)
        self._features = self.redrawing(gui.add_checkbox("Features in colour", False))
        self._before = self.redrawing(gui.add_checkbox("Before the update", False))
        self._photo = self.redrawing(gui.add_dropdown("Photo", [_NONE]), self._look_through_photo)
        self._opacity = self.redrawing(gui.add_slider("Photo's opacity", 0.0, 1.0, 0.05, 0.5))
        self._update(self.model.findings)

    def show(self, findings: dict[str, Any]) -> None:
        """Follows the collections while they are being placed."""
        if self.opened:
            self._update(findings)
            self.redraw()

    def _update(self, findings: dict[str, Any]) -> None:
        collections = findings.get("collections", [])
        colours = {collection["name"]: tint(index) for index, collection in enumerate(collections)}
        views = [(collection["name"], view) for collection in collections for view in collection["views"]]
        self._colours = findings.get("colours")
        self._before.visible = "unchanged_gaussians" in findings.get("figures", {})
        self._cameras = [camera_of(view) for _, view in views]
        self._photos = {f"{name}/{view['name']}": view for name, view in views if view["rgb"] is not None}
        self._frustums = [self._frustum(view, TRIMMED if view["trimmed"] else colours[name]) for name, view in views]
        if tuple(self._photo.options) != (_NONE, *self._photos):
            self._photo.options = (_NONE, *self._photos)
        self._legend.content = legend(colours | {"trimmed": TRIMMED}) if colours else "Nothing is placed yet."

    def drawn(self, gaussians: Gaussians[Tensor]) -> Gaussians[Tensor]:
        if self._before.value and self.model.before is not None:
            gaussians = self.model.before
        elif self._features.value and self._colours is not None and len(self._colours) == len(gaussians):
            gaussians = gaussians.painted(self._colours.to(gaussians.means) / 255)
        if self._above.value and self._cameras:
            up = self.model.scene_view.up
            ceiling = max((camera.centre - gaussians.origin) @ up for camera in self._cameras) + _HEADROOM * self._reach
            tops = gaussians.means @ gaussians.means.new_tensor(up) + gaussians.log_scales.amax(dim=1).exp()
            gaussians = replace(gaussians, logit_opacities=gaussians.logit_opacities.where(tops < ceiling, -20.0))
        return gaussians

    def overlaid(self, rgb: Tensor, depths: Tensor, camera: Camera) -> Tensor:
        """Adds the cameras, or the chosen photo, which is cast onto the surfaces and so fits from any viewpoint."""
        if (view := self._photos.get(self._photo.value)) is None:
            frustums = self._frustums if self._show_cameras.value else ()
            return marked(rgb / 2 if frustums and self._above.value else rgb, camera, frustums)
        taken = camera_of(view)
        local = camera.rays(cell_centres(camera, camera.height, camera.width))
        points = camera.camera_from_world.inverse().apply(local * depths.reshape(-1, 1).numpy(force=True))
        pixels, ahead = taken.project(points)
        places = np.where(ahead[:, None] > 0, 2 * pixels / [taken.width, taken.height] - 1, 2.0).clip(-2, 2)
        grid = torch.from_numpy(places).to(rgb).reshape(1, camera.height, camera.width, 2)
        photo = F.pad(view["rgb"].to(rgb) / 255, (0, 1), value=1.0).permute(2, 0, 1)[None]
        cast = self._opacity.value * F.grid_sample(photo, grid, align_corners=False)[0].permute(1, 2, 0)
        return rgb * (1 - cast[..., 3:]) + cast[..., :3]

    def _frustum(self, view: dict[str, Any], colour: Colour) -> Marks:
        camera = camera_of(view)
        corners = camera.rays(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * [camera.width, camera.height])
        local = np.vstack([np.zeros(3), _FRUSTUM * self._reach * corners])
        return Marks(camera.camera_from_world.inverse().apply(local), colour, links=_EDGES)

    def _look_through_photo(self) -> None:
        view = self._photos.get(self._photo.value)
        self.viewer.set_camera_visibility(view is None)
        if view is not None:
            self._above.value = False
            self.model.scene_view.go_to(camera_of(view))

    def _look_from_above(self) -> None:
        if not (self._above.value and self._cameras):
            return
        self._photo.value = _NONE
        centres = np.stack([camera.centre for camera in self._cameras])
        up = self.model.scene_view.up
        middle = (centres.min(axis=0) + centres.max(axis=0)) / 2
        radius = np.linalg.norm(centres - middle, axis=1).max() + self._reach / 2
        outwards = 0.9 * up + 0.4 * np.linalg.svd(up[None])[2][1]
        self.model.scene_view.go_to(Camera.looking_at(middle + 2 * radius * outwards, middle, up, 1.0, 1, 1))
