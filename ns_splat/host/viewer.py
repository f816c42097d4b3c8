"""Opens nerfstudio's viewer upright and on the scene, whatever the capture's axes and units."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.viewer.viewer_elements import ViewerControl

from ns_splat.host.console import refusing
from ns_splat.host.frame import HostFrame
from ns_splat.scene.camera import Camera

if TYPE_CHECKING:
    from nerfstudio.viewer.viewer import Viewer
    from viser import CameraHandle, ClientHandle

_RESOLUTION = 1200  # of a view at rest. The host's 512 is meant for NeRFs.
_FRUSTUM = 0.2  # times --viewer.camera-frustum-scale, in viewing distances


class SceneView(ViewerControl):
    """The viewer finds this on the model, and sets it up."""

    def __init__(self, frame: HostFrame) -> None:
        super().__init__()
        self._frame = frame
        self.opening: tuple[Camera, np.ndarray] | None = None
        """The first view and the up direction, where there is no capture to take them from."""

    def _setup(self, viewer: Viewer) -> None:
        from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO

        super()._setup(viewer)
        frame = self._frame
        with refusing():
            first, up = self.opening or _most_level(viewer.pipeline.datamanager.train_cameras)
        first = first.transformed(frame.host_from_world)
        distance = VISER_NERFSTUDIO_SCALE_RATIO * frame.distance
        size = viewer.config.camera_frustum_scale * _FRUSTUM * distance
        viewer.config = dataclasses.replace(viewer.config, camera_frustum_scale=size)
        self.viser_server.scene.set_up_direction(up)
        viewer.control_panel._max_res.value = _RESOLUTION
        _crop_in_file_units(viewer.control_panel, frame.scale)

        forward = first.camera_from_world.rotation[2]
        # Just past the photo that hangs in front of the camera, in a frustum of volume size^3.
        photo_depth = 0 if self.opening else size * np.cbrt(3 * first.cy * first.fx**2 / max(1, first.cx) ** 3)
        eye = VISER_NERFSTUDIO_SCALE_RATIO * first.centre + 1.1 * photo_depth * forward

        @self.viser_server.on_client_connect
        def _(client: ClientHandle) -> None:
            unset = np.linalg.norm(client.camera.position)

            # Whenever the page reports its built-in pose: on opening, and on "Reset View".
            @client.camera.on_update
            def _(camera: CameraHandle) -> None:
                if np.isclose(np.linalg.norm(camera.position), unset):
                    with client.atomic():
                        client.scene.set_up_direction(up)  # The server's own message may arrive after these.
                        camera.position = eye
                        camera.look_at = eye + distance * forward
                        camera.up_direction = up
                        camera.fov = 2 * math.atan(first.height / 2 / first.fy)


def _most_level(cameras: Sequence[Camera]) -> tuple[Camera, np.ndarray]:
    """Up is where the tops of the photos point, on average."""
    ups = -np.stack([camera.camera_from_world.rotation[1] for camera in cameras])
    best = int(np.argmax(ups @ ups.sum(axis=0)))
    up = ups.sum(axis=0) + 1e-3 * ups[best]
    return cameras[best], up / np.linalg.norm(up)


def _crop_in_file_units(panel: Any, scale: float) -> None:
    """The panel's crop box goes into the `ns-export` command that it offers, which crops in the splat's own units."""

    class Panel(type(panel)):  # type: ignore[misc]
        @property
        def crop_obb(self) -> OrientedBox:
            box = super().crop_obb
            return OrientedBox(box.R, box.T / scale, box.S / scale)

    panel.__class__ = Panel
