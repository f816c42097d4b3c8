"""The viewer's panel: what was merged, the scene graphs, and point pairs for a splat that was left out."""

import json
from typing import Any

import numpy as np
import torch
from nerfstudio.viewer.viewer_elements import ViewerClick
from torch import Tensor

from ns_graphreg.results import START, sources_in
from ns_splat.files.atomic import replacing
from ns_splat.host.viewer.marks import Marks, marked
from ns_splat.host.viewer.panel import MethodPanel, as_text, legend
from ns_splat.report.plan import tint
from ns_splat.scene import harmonics
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity
from ns_splat.training.state import unpacked

_RESULT, _UNION, _TINTED = "Result", "Plain union", "Tinted by source"
_MATCHED = (255, 255, 255)
_PICKED = (255, 40, 40)


class Panel(MethodPanel):
    title = "graphreg"
    instead: Gaussians[Tensor] | None = None
    """What is drawn in place of the result."""

    def build(self, gui: Any) -> None:
        inputs = list(enumerate(self.model.findings["inputs"], 1))
        self._left_out = {f"Input {number}, left out": (number, entry) for number, entry in inputs if "splat" in entry}
        self._picked: list[np.ndarray] = []  # In turn on the result and on the splat that was left out.
        self._show = self.redrawing(gui.add_dropdown("Show", (_RESULT, _UNION, _TINTED, *self._left_out)), self._swap)
        self._graphs = self.redrawing(gui.add_checkbox("Scene graphs", False, hint="Objects, or keypoints, and links"))
        self._matches = self.redrawing(gui.add_checkbox("Matched nodes", False, hint="Objects and keypoints, in white"))
        gui.add_markdown(legend({f"Input {n}": tint(n - 1) for n, entry in inputs if "splat" not in entry}))
        if self._left_out:
            self._place = gui.add_dropdown("Place", tuple(self._left_out))
            self._place.on_update(lambda _: self._keep(0))
            gui.add_button("Pick a point pair").on_click(lambda _: self._begin_pair())
            gui.add_button("Drop the last pair").on_click(lambda _: self._keep((len(self._picked) - 1) // 2))
            self._status = gui.add_markdown("Pick three pairs or more that do not lie on one line.")

    def _swap(self) -> None:
        model = self.model
        choice = self._show.value
        if choice in self._left_out:
            self.instead = unpacked(self._left_out[choice][1]["splat"], model.device)
        elif choice == _TINTED:
            union = model.before
            brightness = 0.3 + harmonics.colours(union.sh[:, :, 0]).mean(dim=1, keepdim=True).clamp(0, 1)
            sources = sources_in(union, model.findings)
            tints = torch.cat([brightness.new_tensor(tint(n - 1)).expand(len(rows), 3) for n, rows in sources]) / 255
            self.instead = union.painted(brightness * tints)
        else:
            self.instead = model.before if choice == _UNION else None

    def drawn(self, splat: Gaussians[Tensor]) -> Gaussians[Tensor]:
        return splat if self.instead is None else self.instead

    def overlaid(self, rgb: Tensor, depth: Tensor, camera: Camera) -> Tensor:
        findings = self.model.findings
        aside = self._show.value in self._left_out
        marks = []
        if self._graphs.value and not aside:
            inputs = enumerate(findings["inputs"])
            marks += [Marks(each["objects"], tint(i), 4, each["links"]) for i, each in inputs if "splat" not in each]
        if self._matches.value and not aside:
            marks += [Marks(pair["matched"], _MATCHED, 2) for pair in findings["pairs"] if "matched" in pair]
        picked = [Marks(point, _PICKED, 5) for point in self._picked[aside::2]]
        return marked(rgb / 2 if marks else rgb, camera, marks + picked)

    def _begin_pair(self) -> None:
        del self._picked[len(self._picked) // 2 * 2 :]
        self._ask(_RESULT, "Click a point on the result.")

    def _ask(self, shown: str, request: str) -> None:
        self._show.value = shown
        self.await_click(self._click)
        self._status.content = request

    def _click(self, click: ViewerClick) -> None:
        if (point := self.surface_at(click)) is None:
            self._ask(self._show.value, "Nothing solid is there. Click again.")
            return
        self._picked.append(point)
        if len(self._picked) % 2:
            self._ask(self._place.value, "Now click the same point on the splat that was left out.")
        else:
            self._keep(len(self._picked) // 2)

    def _keep(self, count: int) -> None:
        """Keeps the first `count` pairs, and saves them if they are enough."""
        del self._picked[2 * max(0, count) :]
        self.redraw()
        self._status.content = f"{len(self._picked) // 2} of at least 3 pairs."
        if count >= 3:
            number, entry = self._left_out[self._place.value]
            source = Similarity.from_matrix(entry["shown"]).inverse().apply(self._picked[1::2])
            pairs = {"source": source.tolist(), "world": np.array(self._picked[::2]).tolist()}
            path = self.folder / START
            before = json.loads(path.read_bytes()) if path.is_file() else {}
            with replacing(path) as temporary:
                content = before | {"point_pairs": before.get("point_pairs", {}) | {str(number): pairs}}
                temporary.write_text(json.dumps(content, indent=1))
            self._status.content = as_text(f"{count} pairs are in {path}. Run graphreg again with that as --start.")
