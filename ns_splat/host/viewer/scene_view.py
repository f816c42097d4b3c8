"""Opens nerfstudio's viewer upright and on the scene, whatever the capture's axes and units."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from PIL import ExifTags, Image
from torch import Tensor

from ns_splat.files.captures import Shot, pictures
from ns_splat.host.console import refusing
from ns_splat.host.viewer.panel import MethodPanel
from ns_splat.host.viewer.tuning import (
    FEWEST_ROWS,
    crop_in_file_units,
    hang_photos_for_first_page,
    keep_sharp,
    start_sooner,
)
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.viewing import evenly_spaced, viewing_distance

if TYPE_CHECKING:
    from viser import CameraHandle, ClientHandle

Splat = TypeVar("Splat")

_RESOLUTION = 1200  # of a view at rest. The host's 512 is meant for NeRFs.
_SKETCH = 200_000  # Gaussians
_FRUSTUM = 0.1  # times --viewer.camera-frustum-scale, in viewing distances
_CONSULTED = 24  # photos
_TOPS = {3: (0, 1, 0), 6: (-1, 0, 0), 8: (1, 0, 0)}  # in the camera's frame, by EXIF orientation


class SceneView(MethodPanel):
    """The viewer finds this on the model, and sets it up."""

    shots: Sequence[Shot] | None = None
    """In place of the run's."""
    up: np.ndarray | None = None
    """Found when the viewer opens, unless the user has named it."""

    _subsample: tuple[Gaussians[Tensor], Gaussians[Tensor]] | None = None

    def __init__(self) -> None:
        start_sooner()

    def build(self, gui: Any) -> None:
        from ns_splat.scene import upright
        from ns_splat.scene.subsample import subsampled

        viewer, frame = self.viewer, self.model.frame
        with refusing():
            shots = viewer.pipeline.datamanager.train_shots if self.shots is None else self.shots
        photos = evenly_spaced([shot for shot in shots if not upright.is_surveyed(shot.camera)], _CONSULTED)
        size = viewer.config.camera_frustum_scale * _FRUSTUM * self.distance
        count = viewer.config.max_num_display_images if photos else 0
        viewer.config = dataclasses.replace(viewer.config, camera_frustum_scale=size, max_num_display_images=count)
        viewer.hide_images.visible = bool(photos) and self.shots is None
        hang_photos_for_first_page(viewer)
        viewer.pause_train.visible &= viewer.trainer is not None
        viewer.control_panel._max_res.value = _RESOLUTION
        crop_in_file_units(viewer.control_panel, frame.scale)

        if self.up is not None:
            self._aim_from_afar(self.up)
        elif photos:
            tops = np.stack([_top_of(shot) for shot in photos])
            up = upright.up_of_tops(tops)
            first = photos[int(np.argmax(tops @ up))].camera
            # Just past the photo that hangs in front of the camera, in a frustum of volume size^3.
            self._aim(first, up, 1.1 * size * np.cbrt(3 * first.cy * first.fx**2 / max(1, first.cx) ** 3))
        else:
            self._ups = upright.ups_of_shape(self.model.gaussians)
            self._aim_from_afar(self._ups[0])
            hint = "Without photos, up is guessed from the splat's shape. This tries the next of six directions."
            gui.add_button("Try another way up", hint=hint, order=-2).on_click(lambda _: self._turn())
        self.viser_server.on_client_connect(self._greet)

        splat = self.model.drawn()
        settled = viewer.trainer is None and isinstance(splat, Gaussians)
        if settled and splat.means.is_cpu and len(splat) > 2 * _SKETCH:
            self._subsample = splat, subsampled(splat, _SKETCH)

    def lightened(self, splat: Splat, camera: Camera) -> Splat | Gaussians[Tensor]:
        """Fewer Gaussians for a view in motion, where the CPU cannot keep up with all."""
        if self._subsample and self._subsample[0] is splat and camera.height <= FEWEST_ROWS:
            return self._subsample[1]
        return splat

    def go_to(self, camera: Camera, ahead: float = 0.0, client: ClientHandle | None = None) -> None:
        """Gives one page, or all, the view of a camera of the world, upright."""
        assert self.up is not None
        camera = camera.transformed(self.viser_from_world)
        forward = camera.camera_from_world.rotation[2]
        for each in self.viser_server.get_clients().values() if client is None else [client]:
            with each.atomic():
                each.scene.set_up_direction(self.up)  # The server's own message may arrive after these.
                each.camera.position = camera.centre + ahead * forward
                each.camera.look_at = camera.centre + (ahead + self.distance) * forward
                each.camera.up_direction = self.up
                each.camera.fov = 2 * math.atan(camera.height / 2 / camera.fy)

    def _aim(self, camera: Camera, up: np.ndarray, ahead: float = 0.0) -> None:
        self.up, self.opening = up, (camera, ahead)
        self.viser_server.scene.set_up_direction(up)

    def _aim_from_afar(self, up: np.ndarray) -> None:
        from ns_splat.scene.overview import overview

        gaussians = self.model.gaussians
        with refusing():
            camera = overview(gaussians, up).camera(160, 120)
        self.distance = self.viser_from_world.scale * viewing_distance(gaussians, [camera])
        self._aim(camera, up)

    def _turn(self) -> None:
        self._ups = [*self._ups[1:], self._ups[0]]
        with self.viewer.train_lock:
            self._aim_from_afar(self._ups[0])
        self.go_to(*self.opening)

    def _greet(self, client: ClientHandle) -> None:
        unset = np.linalg.norm(client.camera.position)

        # Whenever the page reports its built-in pose: on opening, and on "Reset View".
        @client.camera.on_update
        def _(camera: CameraHandle) -> None:
            if machine := self.viewer.render_statemachines.get(client.client_id):
                keep_sharp(machine)
            if np.isclose(np.linalg.norm(camera.position), unset):
                self.go_to(*self.opening, client)


def _top_of(shot: Shot) -> np.ndarray:
    """Phones store a photo as the sensor lies, and tag how it was held."""
    with pictures.without_size_warnings(), Image.open(shot.path) as image:
        top = _TOPS.get(image.getexif().get(ExifTags.Base.Orientation, 1), (0, -1, 0))
    return top @ shot.camera.camera_from_world.rotation
