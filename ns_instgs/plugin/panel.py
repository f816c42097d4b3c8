"""The viewer's panel: tint by instance, and edit templates and instances."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from nerfstudio.viewer.viewer_elements import ViewerClick
from PIL import ImageColor
from scipy.spatial.transform import Rotation
from torch import Tensor

from ns_instgs import editing
from ns_splat.align.gauss_newton import Pivot
from ns_splat.errors import InputError
from ns_splat.files.splats import write_splat
from ns_splat.host.viewer.panel import MethodPanel, Status
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.similarity import Similarity

Scene = InstancedScene[Tensor]

_NOTHING_CHOSEN = "Pick an instance, or give its numbers."
_ON_IT = 0.25  # How far a click may be from an instance's nearest Gaussian, in its radii.


class Panel(MethodPanel):
    """Edits act on a copy of the model's scene, so training and the run's own files never see them."""

    title = "instgs"

    def __init__(self) -> None:
        self._edits: list[Scene] = []
        self._tinted: tuple[Scene, Scene] | None = None
        self._dragged: tuple[int, Scene] | None = None  # The edits and the scene when the handle was placed.

    @property
    def scene(self) -> Scene:
        return self._edits[-1] if self._edits else self.model.scene

    def drawn(self, splat: Scene) -> Scene:
        scene = self.scene
        if not self._tint.value:
            return scene
        if self._tinted is None or self._tinted[0] is not scene:
            self._tinted = scene, editing.tinted(scene)
        return self._tinted[1]

    def edited(self, splat: Scene) -> Scene:
        return self.scene

    def build(self, gui: Any) -> None:
        self._tint = self.redrawing(gui.add_checkbox("Tint by instance", False))
        self._status = Status(gui, _NOTHING_CHOSEN)
        gui.add_button("Pick an instance").on_click(lambda _: self._ask())
        self._template = gui.add_number("Template", 1, min=1, step=1)
        self._instance = gui.add_number("Instance", 0, min=0, step=1, hint="0 is none")
        for number in (self._template, self._instance):
            number.on_update(lambda event: self._act(self._describe) if event.client else None)
        self._colour = gui.add_text("Colour", "#c82828", hint="Such as #c82828, or teal")
        self._add_button("Recolour the template", self._recolour)
        self._shift = gui.add_vector3("Shift", (0.0, 0.0, 0.0), step=0.1, hint="In the object's radii")
        self._turn = gui.add_vector3("Turn", (0.0, 0.0, 0.0), step=5.0, hint="Degrees about x, y and z")
        self._add_button("Move the instance", self._move)
        self._add_button("Add a moved copy", self._add)
        self._add_button("Remove the instance", self._remove)
        self._add_button("Undo", self._undo)
        self._add_button("Save", self._save)
        self._handle = self.viser_server.scene.add_transform_controls(
            "/instance", scale=90, line_width=4, fixed=True, depth_test=False, visible=False
        )
        self._handle.on_update(lambda _: self._drag())

    def _add_button(self, label: str, action: Callable[[], str]) -> None:
        self.viser_server.gui.add_button(label).on_click(lambda _: self._act(action))

    def _act(self, action: Callable[[], str]) -> None:
        with self.viewer.train_lock:
            self._dragged = None
            with self._status.telling_errors():
                self._status.say(action())
            self._handle.visible = self._dragged is not None
        self.redraw()

    def _ask(self) -> None:
        self.await_click(self._pick)
        self._status.say("Click an object.")

    def _pick(self, click: ViewerClick) -> None:
        if (point := self.surface_at(click)) is None:
            self._act(lambda: self._choose_none("Nothing is there."))
            return
        gaps = {}
        for t, template in enumerate(self.scene.templates):
            means = template.gaussians().means
            radius = bounding_sphere(means)[1]
            for i, placement in enumerate(template.placements):
                gaps[t, i] = np.linalg.norm(means - placement.inverse().apply(point), axis=1).min() / radius
        if min(gaps.values(), default=np.inf) > _ON_IT:
            self._act(lambda: self._choose_none("No instance is there.") if self.scene.templates else self._describe())
            return
        self._template.value, self._instance.value = (index + 1 for index in min(gaps, key=gaps.__getitem__))
        self._act(self._describe)

    def _describe(self) -> str:
        """Names the chosen instance, and puts the handle on it."""
        index, instance = self._chosen()
        template = self.scene.templates[index]
        self._handle.position = self.viser_from_world.apply(template.placements[instance].translation)
        self._handle.wxyz = (1.0, 0.0, 0.0, 0.0)
        self._dragged = len(self._edits), self.scene
        return f"Instance {instance + 1} of {len(template.placements)}, of {template.label or 'its template'}."

    def _drag(self) -> None:
        """Follows the handle. It makes one edit, however far and often the handle is dragged."""
        with self.viewer.train_lock:
            if self._dragged is None:
                return
            count, scene = self._dragged
            template, instance = self._chosen()
            turn = Rotation.from_quat(np.roll(self._handle.wxyz, -1)).as_matrix()
            target = self.viser_from_world.inverse().apply(self._handle.position)
            change = Similarity(turn, target - turn @ scene.templates[template].placements[instance].translation)
            self._edits[count:] = [editing.moved(scene, template, instance, change)]
        self.redraw()

    def _recolour(self) -> str:
        try:
            rgb = ImageColor.getrgb(self._colour.value.strip())[:3]
        except ValueError:
            raise InputError(f"{self._colour.value} is not a colour. Type one such as #c82828, or teal.") from None
        self._edits.append(editing.recoloured(self.scene, self._chosen_template(), [c / 255 for c in rgb]))
        return f"Recoloured. {self._describe()}" if self._instance.value else "Recoloured."

    def _move(self) -> str:
        self._edits.append(editing.moved(self.scene, *self._chosen(), self._change()))
        return f"Moved. {self._describe()}"

    def _add(self) -> str:
        template, instance = self._chosen()
        placement = self._change() @ self.scene.templates[template].placements[instance]
        self._edits.append(editing.added(self.scene, template, [placement], like=instance))
        self._instance.value = len(self.scene.templates[template].placements)
        return f"Added. {self._describe()}"

    def _remove(self) -> str:
        self._edits.append(editing.removed(self.scene, *self._chosen()))
        return self._choose_none("Removed.")

    def _undo(self) -> str:
        if not self._edits:
            return "Nothing to undo."
        self._edits.pop()
        return self._choose_none("Undone.")

    def _choose_none(self, said: str) -> str:
        """For after a change that gives the instances other numbers, so that no button acts on one by chance."""
        self._instance.value = 0
        return said

    def _save(self) -> str:
        """Writes the edited scene under a new name."""
        names = (self.folder / f"edited-{number}.instgs" for number in itertools.count(1))
        path = next(name for name in names if not name.exists())
        write_splat(self.scene, path)
        return f"Saved {path.name} in {self.folder}. The Export tab has the other formats."

    def _chosen_template(self) -> int:
        if not self.scene.templates:
            raise InputError("The scene has no instances, or none has been found yet.")
        return _index(self._template.value, len(self.scene.templates), "template")

    def _chosen(self) -> tuple[int, int]:
        template = self._chosen_template()
        if not self._instance.value:
            raise InputError(_NOTHING_CHOSEN)
        return template, _index(self._instance.value, len(self.scene.templates[template].placements), "instance")

    def _change(self) -> Similarity:
        """The shift and turn that are entered, about the instance's middle and along the world's axes."""
        template, instance = self._chosen()
        chosen = self.scene.templates[template]
        radius = bounding_sphere(chosen.gaussians().means)[1] * chosen.placements[instance].scale
        turn = Rotation.from_euler("xyz", self._turn.value, degrees=True).as_rotvec()
        return Pivot(chosen.placements[instance].translation, radius).update(np.array([*turn, *self._shift.value]))


def _index(number: float, count: int, what: str) -> int:
    if not 1 <= number <= count:
        raise InputError(f"No such {what}: there are {count}.")
    return int(number) - 1
