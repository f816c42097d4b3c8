"""The viewer's Render tab, which turns keyframes into a command for a picture or a video."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.splats import write_splat
from ns_splat.host.viewer.panel import Status
from ns_splat.host.viewer.saving import ShownScene, new_file
from ns_splat.render.path_file import write_camera_path
from ns_splat.render.paths import Flight
from ns_splat.report import command
from ns_splat.scene.overview import Viewpoint
from ns_splat.scene.similarity import Similarity

_FPS = 30
_PREVIEW_STEPS = 200
_SIZES = ("1920x1080", "1280x720", "3840x2160", "1080x1920", "1080x1080")
_LINE = (255, 211, 105)


class RenderTab:
    """Keyframes are views of the world. `go_to` gives one to a page."""

    def __init__(
        self, gui: Any, shown: ShownScene, viser_from_world: Similarity, go_to: Callable[[Viewpoint, Any], None]
    ) -> None:
        self._shown = shown
        self._viser_from_world = viser_from_world
        self._keyframes: list[Viewpoint] = []
        self._line: Any = None
        gui.add_button("Add keyframe").on_click(lambda event: self._keep([*self._keyframes, self._view(event.client)]))
        gui.add_button("Remove the last keyframe").on_click(lambda _: self._keep(self._keyframes[:-1]))
        gui.add_button("Clear keyframes").on_click(lambda _: self._keep([]))
        self._preview = gui.add_slider("Preview", 0, _PREVIEW_STEPS, 1, 0, disabled=True)
        self._seconds = gui.add_number("Seconds", 5.0, min=0.1, max=600.0, step=0.5)
        self._size = gui.add_dropdown("Size", _SIZES)
        self._name = gui.add_text("Render name", "render")
        gui.add_button("Generate command", color="green").on_click(lambda event: self._generate(event.client))
        self._status = Status(gui, "", lines=10)
        self._keep([])

        @self._preview.on_update
        def _(event: Any) -> None:
            if event.client and (flight := self._flight()):
                go_to(flight.views(_PREVIEW_STEPS + 1)[int(self._preview.value)], event.client)

    def _view(self, client: Any) -> Viewpoint:
        camera = client.camera
        eye, pivot = self._viser_from_world.inverse().apply([camera.position, camera.look_at])
        fov = 2 * math.atan(min(1, camera.aspect) * math.tan(camera.fov / 2))
        return Viewpoint(eye, pivot, camera.up_direction / np.linalg.norm(camera.up_direction), fov)

    def _flight(self) -> Flight | None:
        return flight if self._keyframes and (flight := Flight(self._keyframes)).moves else None

    def _keep(self, keyframes: list[Viewpoint]) -> None:
        """Takes these as the keyframes, and withdraws the command of the earlier ones."""
        self._keyframes = keyframes
        flight = self._flight()
        self._preview.disabled = flight is None
        if self._line is not None:
            self._line.remove()
            self._line = None
        if flight is not None:
            eyes = self._viser_from_world.apply([view.eye for view in flight.views(_PREVIEW_STEPS)])
            self._line = self._shown.viewer.viser_server.scene.add_spline_catmull_rom("/flight", eyes, color=_LINE)
        result = "a video" if flight else "a picture of that view" if keyframes else "a picture of the present view"
        self._status.say(f"Keyframes: {len(keyframes)}. The command will render {result}.")

    def _generate(self, client: Any) -> None:
        with self._status.telling_errors():
            if not 0 < self._seconds.value <= 600:
                raise InputError("A video lasts up to 600 seconds.")
            flight = self._flight()
            frames = max(2, round(_FPS * self._seconds.value))
            views = flight.views(frames) if flight else self._keyframes[:1] or [self._view(client)]
            width, height = map(int, self._size.value.split("x"))
            path = new_file(self._shown.folder / "renders", self._name.value, ".json")
            source = self._shown.source
            if not self._shown.is_on_disk:
                scene = self._shown.copy()
                source = [new_file(path.parent, path.stem, ".instgs" if scene.templates else ".ply")]
                write_splat(scene, source[0])
            write_camera_path(path, [view.camera(width, height) for view in views], _FPS)
            output = new_file(path.parent, path.stem, ".mp4" if flight else ".png")
            self._status.show_command(command("ns-splat", "render", source[0], output, "--path", path, *source[1:]))
