"""The viewer's panel: tint by instance, and edit templates and instances."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from nerfstudio.viewer.viewer_elements import ViewerControl
from torch import Tensor

from ns_instgs import editing
from ns_splat.errors import InputError
from ns_splat.files.splats import write_splat
from ns_splat.scene.extent import bulk
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.similarity import Similarity

if TYPE_CHECKING:
    from nerfstudio.viewer.viewer import Viewer

Scene = InstancedScene[Tensor]


class Panel(ViewerControl):
    """Edits act on a copy of the model's scene, so training and the run's own files never see them."""

    def __init__(self, original: Callable[[], Scene]) -> None:
        super().__init__()
        self._original = original
        self._edits: list[Scene] = []
        self._tinting = False
        self._tinted: tuple[Scene, Scene] | None = None

    @property
    def scene(self) -> Scene:
        return self._edits[-1] if self._edits else self._original()

    def drawn(self) -> Scene:
        scene = self.scene
        if not self._tinting:
            return scene
        if self._tinted is None or self._tinted[0] is not scene:
            self._tinted = scene, editing.tinted(scene)
        return self._tinted[1]

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        gui = self.viser_server.gui
        with gui.add_folder("Instances"):
            tint = gui.add_checkbox("Tint by instance", False)
            self._template = gui.add_number("Template", 1, min=1, step=1)
            self._colour = gui.add_rgb("Colour", (200, 40, 40))
            self._add_button("Recolour the template", self._recolour)
            self._instance = gui.add_number("Instance", 1, min=1, step=1)
            self._shift = gui.add_vector3("Shift", (0.0, 0.0, 0.0), step=0.1, hint="In the object's radii")
            self._turn = gui.add_vector3("Turn", (0.0, 0.0, 0.0), step=5.0, hint="Degrees about x, y and z")
            self._add_button("Move the instance", self._move)
            self._add_button("Add a moved copy", self._add)
            self._add_button("Remove the instance", self._remove)
            self._add_button("Undo", self._undo)
            self._add_button("Save", self._save)
            self._status = gui.add_text("Last action", "", disabled=True)

        @tint.on_update
        def _(_: object) -> None:
            self._tinting = tint.value
            viewer._trigger_rerender()

    def _add_button(self, label: str, action: Callable[[], str]) -> None:
        @self.viser_server.gui.add_button(label).on_click
        def _(_: object) -> None:
            with self.viewer.train_lock:
                try:
                    self._status.value = action()
                except InputError as error:
                    self._status.value = str(error)
            self.viewer._trigger_rerender()

    def _recolour(self) -> str:
        self._edits.append(
            editing.recoloured(self.scene, self._chosen_template(), [c / 255 for c in self._colour.value])
        )
        return "Recoloured"

    def _move(self) -> str:
        self._edits.append(editing.moved(self.scene, *self._chosen(), self._change()))
        return "Moved"

    def _add(self) -> str:
        template, instance = self._chosen()
        placement = self._change() @ self.scene.templates[template].placements[instance]
        self._edits.append(editing.added(self.scene, template, [placement], like=instance))
        return f"Added instance {len(self.scene.templates[template].placements)}"

    def _remove(self) -> str:
        self._edits.append(editing.removed(self.scene, *self._chosen()))
        return "Removed"

    def _undo(self) -> str:
        return "Undone" if self._edits and self._edits.pop() is not None else "Nothing to undo"

    def _save(self) -> str:
        """Into the run's folder, under a new name."""
        names = (self.viewer.log_filename.parent / f"edited-{number}.instgs" for number in itertools.count(1))
        path = next(name for name in names if not name.exists())
        write_splat(self.scene, path)
        return f"Saved {path.name}"

    def _chosen_template(self) -> int:
        return _index(self._template.value, len(self.scene.templates), "template")

    def _chosen(self) -> tuple[int, int]:
        template = self._chosen_template()
        return template, _index(self._instance.value, len(self.scene.templates[template].placements), "instance")

    def _change(self) -> Similarity:
        """About the instance's middle, along the world's axes."""
        from scipy.spatial.transform import Rotation

        from ns_splat.align.solving import nudge

        template, instance = self._chosen()
        chosen = self.scene.templates[template]
        radius = bulk(chosen.gaussians().means)[1] * chosen.placements[instance].scale
        turn = Rotation.from_euler("xyz", self._turn.value, degrees=True).as_rotvec()
        return nudge(np.array([*turn, *self._shift.value, 0]), chosen.placements[instance].translation, radius)


def _index(number: float, count: int, what: str) -> int:
    if not 1 <= number <= count:
        raise InputError(f"No such {what}: there are {count}")
    return int(number) - 1
