"""Opens nerfstudio's viewer upright and on the scene, whatever the capture's axes and units."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from torch import Tensor

from ns_splat.files.captures import Shot, cameras_as_held
from ns_splat.host.console import refusing
from ns_splat.host.viewer import startup, tuning
from ns_splat.host.viewer.panel import MethodPanel
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians

if TYPE_CHECKING:
    from viser import CameraHandle, ClientHandle

    from ns_splat.scene.overview import Viewpoint

Splat = TypeVar("Splat")

_RESOLUTION = 1200  # of a view at rest. The host's 512 is meant for NeRFs.
_MOVING_GAUSSIANS = 200_000
_FRUSTUM = 0.1  # times --viewer.camera-frustum-scale, in viewing distances


class SceneView(MethodPanel):
    """The part of the viewer that every method shares. The viewer finds it on the model, and sets it up.

    Every `ns-*` command imports this file, so what only the viewer needs is imported when it opens.
    """

    shots: Sequence[Shot] | None = None
    """The photos, where the model belongs to no run."""
    source: Sequence[object] = ()
    """The arguments by which `ns-splat` reads the splat, where the model belongs to no run."""
    up: np.ndarray | None = None
    """Found when the viewer opens, unless the user has named it."""
    opening: Viewpoint
    """The view that a page opens with."""

    _subsample: tuple[Gaussians[Tensor], Gaussians[Tensor]] | None = None

    def build(self, gui: Any) -> None:
        from ns_splat.scene.subsample import subsampled
        from ns_splat.scene.upright import is_surveyed

        startup.end()
        viewer = self.viewer
        with refusing():
            shots = viewer.pipeline.datamanager.views.train_shots if self.shots is None else self.shots
            photos = [shot for shot in shots if not is_surveyed(shot.camera)]
            hung = bool(photos) and self.shots is None
            self._tune(hung)
            self._choose_opening(gui, photos, hung)
        self._fill_tabs(gui, photos)
        self.viser_server.on_client_connect(self._greet)

        splat = self.model.held()
        settled = viewer.trainer is None and isinstance(splat, Gaussians)
        if settled and splat.means.is_cpu and len(splat) > 2 * _MOVING_GAUSSIANS:
            self._subsample = splat, subsampled(splat, _MOVING_GAUSSIANS)

    def lightened(self, splat: Splat, camera: Camera) -> Splat | Gaussians[Tensor]:
        """Fewer Gaussians for a view in motion, where the CPU cannot keep up with all."""
        if self._subsample and self._subsample[0] is splat and camera.height <= tuning.FEWEST_ROWS:
            return self._subsample[1]
        return splat

    def go_to(self, camera: Camera) -> None:
        """Gives every page the view of a camera of the world, upright."""
        from ns_splat.scene.overview import Viewpoint

        assert self.up is not None
        pivot = camera.centre + self.opening.distance * camera.camera_from_world.rotation[2]
        self.show(Viewpoint(camera.centre, pivot, self.up, 2 * math.atan(camera.height / 2 / camera.fy)))

    def show(self, view: Viewpoint, client: ClientHandle | None = None) -> None:
        """Gives one page, or all, a view of the world."""
        eye, pivot = self.viser_from_world.apply([view.eye, view.pivot])
        for each in self.viser_server.get_clients().values() if client is None else [client]:
            camera = view.camera(round(1000 * each.camera.aspect) or 1000, 1000)
            with each.atomic():
                each.scene.set_up_direction(view.up)  # The server's own message may arrive after these.
                each.camera.position = eye
                each.camera.look_at = pivot
                each.camera.up_direction = view.up
                each.camera.fov = 2 * math.atan(camera.cy / camera.fy)

    def _tune(self, hung: bool) -> None:
        """`hung` says whether the photos are shown at their cameras."""
        viewer = self.viewer
        size = viewer.config.camera_frustum_scale * _FRUSTUM * self.distance
        count = viewer.config.max_num_display_images if hung else 0
        viewer.config = dataclasses.replace(viewer.config, camera_frustum_scale=size, max_num_display_images=count)
        viewer.hide_images.visible = hung
        viewer.control_panel._max_res.value = _RESOLUTION
        tuning.hang_photos_for_first_page(viewer)
        tuning.hide_training_controls_when_done(viewer)
        tuning.crop_in_file_units(viewer.control_panel, self.model.frame.scale)

    def _choose_opening(self, gui: Any, photos: Sequence[Shot], hung: bool) -> None:
        from ns_splat.scene import overview, upright

        gaussians = self.model.gaussians
        if not photos:
            self._ups = upright.ups_of_shape(gaussians) if self.up is None else [self.up]
            self._open_with(overview.overview(gaussians, self._ups[0]))
            hint = "Without photos, up is guessed from the splat's shape. This tries the next of six directions."
            button = gui.add_button("Try another way up", hint=hint, order=-2, visible=len(self._ups) > 1)
            button.on_click(lambda _: self._turn())
            return
        up = upright.up_of(gaussians, cameras_as_held(photos)) if self.up is None else self.up
        points = overview.subject_points(gaussians)
        camera = overview.fullest_view([shot.camera for shot in photos], points)
        view = overview.viewpoint_of(camera, points, up)
        # The eye goes just past the photo that hangs in front of it, in a frustum whose volume is size^3.
        size = hung * self.viewer.config.camera_frustum_scale / self.viser_from_world.scale
        ahead = 1.1 * size * np.cbrt(3 * camera.cy * camera.fx**2 / max(1, camera.cx) ** 3)
        self._open_with(dataclasses.replace(view, eye=view.eye + min(0.5, ahead / view.distance) * view.offset))

    def _open_with(self, view: Viewpoint) -> None:
        self.opening = view
        self.up = view.up
        self.viser_server.scene.set_up_direction(view.up)

    def _turn(self) -> None:
        from ns_splat.scene.overview import overview

        self._ups = [*self._ups[1:], self._ups[0]]
        with self.viewer.train_lock:
            self._open_with(overview(self.model.gaussians, self._ups[0]))
        self.show(self.opening)

    def _fill_tabs(self, gui: Any, photos: Sequence[Shot]) -> None:
        from viser import GuiTabHandle

        from ns_splat.files.posed_scene import PosedScene
        from ns_splat.host.viewer.export_tab import add_export_tab
        from ns_splat.host.viewer.render_tab import RenderTab
        from ns_splat.host.viewer.saving import ShownScene

        finished = self.shots is None and self.viewer.trainer is None and (self.folder / "splat.ply").is_file()
        shown = ShownScene(self.viewer, [self.folder.absolute()] if finished else self.source)
        _, render, export = (tab for tab in gui._container_handle_from_id.values() if isinstance(tab, GuiTabHandle))
        with render:
            RenderTab(gui, shown, self.viser_from_world, self.show)
        with export:
            add_export_tab(gui, shown, lambda scene: PosedScene(scene, photos, self.up))

    def _greet(self, client: ClientHandle) -> None:
        unset = np.linalg.norm(client.camera.position)

        # Whenever the page reports its built-in pose: on opening, and on "Reset View".
        @client.camera.on_update
        def _(camera: CameraHandle) -> None:
            if machine := self.viewer.render_statemachines.get(client.client_id):
                tuning.keep_sharp(machine)
            if np.isclose(np.linalg.norm(camera.position), unset):
                self.show(self.opening, client)
