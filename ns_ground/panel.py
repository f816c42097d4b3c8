"""The viewer's panel: each collection's cameras, the features in colour, and a photo over the render."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from nerfstudio.viewer.viewer_elements import ViewerCheckbox, ViewerControl, ViewerDropdown, ViewerSlider
from scipy.spatial.transform import Rotation
from torch import Tensor

from ns_ground.drawing import cell_centres
from ns_ground.findings import camera_of
from ns_splat.host.frame import HostFrame
from ns_splat.scene import harmonics
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians

if TYPE_CHECKING:
    from nerfstudio.viewer.viewer import Viewer

_NONE = "none"
_TRIMMED = (230, 30, 30)


class _Opening(ViewerControl):
    def __init__(self, opened: Callable[[Viewer], None]) -> None:
        super().__init__()
        self._opened = opened

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        self._opened(viewer)


class Collections(torch.nn.Module):
    """The viewer looks for its elements in modules only, and lists them under the name of the model's attribute."""

    def __init__(self, frame: HostFrame) -> None:
        super().__init__()
        self._frame, self._findings = frame, dict[str, Any]()
        self._frustums: dict[str, Any] = {}
        self._photos: dict[str, dict[str, Any]] = {}
        self._viewer: Any = None
        self.opening = _Opening(self._open)
        hint = "Each collection has a colour. Trimmed photos are red."
        self.cameras = ViewerCheckbox("Cameras", True, cb_hook=lambda _: self._draw_cameras(), hint=hint)
        self.features = ViewerCheckbox("Features in colour", False, hint="The three strongest channels")
        self.photo = ViewerDropdown("Photo", _NONE, [_NONE], cb_hook=lambda _: self._look_through_photo())
        self.opacity = ViewerSlider("Photo's opacity", 0.5, 0.0, 1.0, 0.05)

    def _open(self, viewer: Viewer) -> None:
        self._viewer = viewer
        # By then the scene's view has chosen the frustums' size.
        viewer.viser_server.on_client_connect(lambda _: self._draw_cameras())
        self.show(viewer.pipeline.model.findings)

    def show(self, findings: dict[str, Any]) -> None:
        self._findings = findings
        self._photos = {
            f"{collection['name']}/{view['name']}": view
            for collection in findings.get("collections", [])
            for view in collection["views"]
            if view["rgb"] is not None
        }
        if self.photo.options != [_NONE, *self._photos]:
            self.photo.set_options([_NONE, *self._photos])
        if self._viewer is not None:
            self._draw_cameras()

    def tinted(self, gaussians: Gaussians[Tensor]) -> Gaussians[Tensor]:
        if not (self.features.value and self._findings):
            return gaussians
        colours = self._findings["colours"].to(gaussians.means) / 255
        return replace(gaussians, sh=((colours - 0.5) / harmonics.DC)[..., None].contiguous())

    def blended(self, rgb: Tensor, depths: Tensor, camera: Camera) -> Tensor:
        """With the chosen photo cast onto the surfaces, so that it lies over the render from any viewpoint."""
        if (view := self._photos.get(self.photo.value)) is None:
            return rgb
        taken, local = camera_of(view), camera.rays(cell_centres(camera, camera.height, camera.width))
        points = camera.camera_from_world.inverse().apply(local * depths.reshape(-1, 1).numpy(force=True))
        pixels, ahead = taken.project(points)
        places = np.where(ahead[:, None] > 0, 2 * pixels / [taken.width, taken.height] - 1, 2.0).clip(-2, 2)
        grid = torch.from_numpy(places).to(rgb).reshape(1, camera.height, camera.width, 2)
        photo = F.pad(view["rgb"].to(rgb) / 255, (0, 1), value=1.0).permute(2, 0, 1)[None]
        cast = self.opacity.value * F.grid_sample(photo, grid, align_corners=False)[0].permute(1, 2, 0)
        return rgb * (1 - cast[..., 3:]) + cast[..., :3]

    def _draw_cameras(self) -> None:
        drawn, collections = {}, self._findings.get("collections", [])
        # Clear of the host's own frustums, and of the photo that is looked through.
        size, shown = 1.4 * self._viewer.config.camera_frustum_scale, self.cameras.value and self.photo.value == _NONE
        for number, collection in enumerate(collections if shown else []):
            colour = colorsys.hsv_to_rgb(0.15 + 0.65 * (0.618 * number + 0.6) % 0.65, 0.9, 1.0)
            for index, view in enumerate(collection["views"]):
                camera, name = self._in_viewer(view), f"/collections/{number}/{index}"
                drawn[name] = self._viewer.viser_server.scene.add_camera_frustum(
                    name,
                    fov=_field_of_view(camera),
                    aspect=camera.width / camera.height,
                    scale=size,
                    color=_TRIMMED if view["trimmed"] else colour,
                    wxyz=np.roll(Rotation.from_matrix(camera.camera_from_world.rotation.T).as_quat(), 1),
                    position=camera.centre,
                )
        for name in self._frustums.keys() - drawn.keys():
            self._frustums[name].remove()
        self._frustums = drawn

    def _look_through_photo(self) -> None:
        self._draw_cameras()
        view = self._photos.get(self.photo.value)
        self._viewer.set_camera_visibility(view is None)
        if view is None:
            return
        camera = self._in_viewer(view)
        for client in self._viewer.viser_server.get_clients().values():
            reach = np.linalg.norm(client.camera.look_at - client.camera.position)
            with client.atomic():
                client.camera.position = camera.centre
                client.camera.look_at = camera.centre + reach * camera.camera_from_world.rotation[2]
                client.camera.fov = _field_of_view(camera)

    def _in_viewer(self, view: dict[str, Any]) -> Camera:
        from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO

        larger = replace(self._frame, scale=self._frame.scale * VISER_NERFSTUDIO_SCALE_RATIO)
        return camera_of(view).transformed(larger.host_from_world)


def _field_of_view(camera: Camera) -> float:
    return 2 * math.atan(camera.height / 2 / camera.fy)
