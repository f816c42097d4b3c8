"""The viewer's panel: what was merged, the scene graphs, and point pairs for a splat that was left out."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from nerfstudio.viewer.viewer_elements import ViewerClick, ViewerControl
from torch import Tensor

from ns_graphreg.findings import TINTS, sources_in
from ns_splat.files.atomic import replacing
from ns_splat.scene import harmonics
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render
from ns_splat.scene.similarity import Similarity
from ns_splat.training.state import unpacked

if TYPE_CHECKING:
    from nerfstudio.viewer.viewer import Viewer

_RESULT, _UNION, _TINTED = "Result", "Plain union", "Tinted by source"
_DOT = 0.012  # viewing distances


class Panel(ViewerControl):
    def __init__(self) -> None:
        super().__init__()
        self.instead: Gaussians[Tensor] | None = None
        """What is drawn in place of the result."""
        self._picked: list[np.ndarray] = []  # In turn on the result and on the splat that was left out.

    def _setup(self, viewer: Viewer) -> None:
        from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO

        super()._setup(viewer)
        model, gui = viewer.pipeline.model, self.viser_server.gui
        self._viser_from_world = Similarity(scale=VISER_NERFSTUDIO_SCALE_RATIO) @ model.frame.host_from_world
        self._dot = _DOT * VISER_NERFSTUDIO_SCALE_RATIO * model.frame.distance
        inputs = enumerate(model.findings["inputs"], 1)
        self._left_out = {f"Input {number}, left out": (number, entry) for number, entry in inputs if "splat" in entry}
        with gui.add_folder("graphreg", order=-1):
            self._show = gui.add_dropdown("Show", (_RESULT, _UNION, _TINTED, *self._left_out))
            self._show.on_update(lambda _: self._swap())
            graphs = gui.add_checkbox("Scene graphs", False, hint="Objects by source, and matched nodes in white")
            group = self._draw_graphs(model.findings)
            graphs.on_update(lambda _: setattr(group, "visible", graphs.value))
            if self._left_out:
                self._place = gui.add_dropdown("Place", tuple(self._left_out))
                self._place.on_update(lambda _: self._picked.clear())
                gui.add_button("Pick a point pair").on_click(lambda _: self._begin_pair())
                self._status = gui.add_markdown("Pick three pairs or more that do not lie on one line.")

    def _swap(self) -> None:
        model, choice = self.viewer.pipeline.model, self._show.value
        if choice in self._left_out:
            self.instead = unpacked(self._left_out[choice][1]["splat"], model.device)
        elif choice == _TINTED:
            union = model.before
            brightness = 0.3 + (0.5 + harmonics.DC * union.sh[:, :, 0]).mean(dim=1, keepdim=True).clamp(0, 1)
            tints = [
                brightness.new_tensor(_tint(n)).expand(len(rows), 3) for n, rows in sources_in(union, model.findings)
            ]
            self.instead = replace(union, sh=((brightness * torch.cat(tints) - 0.5) / harmonics.DC)[..., None])
        else:
            self.instead = model.before if choice == _UNION else None
        self.viewer._trigger_rerender()

    def _draw_graphs(self, findings: dict[str, Any]) -> Any:
        scene = self.viser_server.scene
        group = scene.add_frame("/graphreg", show_axes=False, visible=False)
        for number, entry in enumerate(findings["inputs"], 1):
            if entry["placement"]["accepted"]:
                points = self._viser_from_world.apply(entry["objects"].numpy())
                scene.add_point_cloud(f"/graphreg/{number}", points, _tint(number), 3 * self._dot, "circle")
                for index, ends in enumerate(entry["links"]):
                    scene.add_spline_catmull_rom(
                        f"/graphreg/{number}/{index}", points[ends], color=_tint(number), segments=1
                    )
        for index, pair in enumerate(findings["pairs"]):
            if "matched" in pair:
                points = self._viser_from_world.apply(pair["matched"].numpy())
                scene.add_point_cloud(f"/graphreg/matched {index}", points, (1.0, 1.0, 1.0), self._dot, "circle")
        return group

    def _begin_pair(self) -> None:
        del self._picked[len(self._picked) // 2 * 2 :]
        self._ask(_RESULT, "Click a point on the result.")

    def _ask(self, shown: str, request: str) -> None:
        self._show.value, self._status.content = shown, request
        self._swap()
        self.register_pointer_cb("click", self._click)

    def _click(self, click: ViewerClick) -> None:
        model = self.viewer.pipeline.model
        eye, way = model.frame.host_from_world.inverse().apply(click.origin), np.array(click.direction)
        reach = model.frame.distance / model.frame.scale
        camera = Camera.looking_at(eye, eye + reach * way, np.eye(3)[np.abs(way).argmin()], 500.0, 1, 1)
        found = render(model.drawn(), camera, with_depth=True)
        if found.depth is None or found.alpha < 0.5:
            self._status.content = "Nothing solid is there. Click again."
            return
        self._picked.append(eye + float(found.depth) * camera.camera_from_world.rotation[2])
        if len(self._picked) % 2:
            self._ask(self._place.value, "Now click the same point on the splat that was left out.")
        else:
            self.unregister_pointer_cb()
            self._save()

    def _save(self) -> None:
        number, entry = self._left_out[self._place.value]
        source = Similarity.from_matrix(entry["shown"]).inverse().apply(self._picked[1::2])
        pairs = {"source": source.tolist(), "world": np.array(self._picked[::2]).tolist()}
        self._status.content = f"{len(source)} of at least 3 pairs."
        if len(source) >= 3:
            path = self.viewer.pipeline.datamanager.get_datapath() / "start.json"
            before = json.loads(path.read_bytes()) if path.is_file() else {}
            with replacing(path) as temporary:
                content = before | {"point_pairs": before.get("point_pairs", {}) | {str(number): pairs}}
                temporary.write_text(json.dumps(content, indent=1))
            self._status.content = f"{len(source)} pairs are in this run's `start.json`. Pass it as `--start`."


def _tint(number: int) -> tuple[float, float, float]:
    return TINTS[(number - 1) % len(TINTS)]
