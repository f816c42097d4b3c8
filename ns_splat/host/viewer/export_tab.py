"""The viewer's Export tab, which saves the scene as it is shown, in any format or as a page."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ns_splat.files.posed_scene import PosedScene
from ns_splat.files.splats import write_splat
from ns_splat.host.viewer.panel import Status
from ns_splat.host.viewer.saving import ShownScene, new_file
from ns_splat.page import is_page, write_page
from ns_splat.scene.instanced import InstancedScene

_SUFFIXES = (".ply", ".sog", ".html", ".spz", ".glb", ".splat", ".compressed.ply", ".instgs")


def add_export_tab(gui: Any, shown: ShownScene, posed: Callable[[InstancedScene[Any]], PosedScene]) -> None:
    """`posed` gives a scene the viewer's photos and up, for a page."""
    name = gui.add_text("File name", "scene")
    suffix = gui.add_dropdown("Format", _SUFFIXES, hint=".html is a page to share, and .sog the smallest file")
    button = gui.add_button("Save the file")
    status = Status(gui, "The file holds the scene with your edits, and within the crop box if that is on.", lines=6)

    @button.on_click
    def _(_: object) -> None:
        status.say("Saving.")
        with status.telling_errors():
            path = new_file(shown.folder / "exports", name.value, suffix.value)
            scene = shown.copy()
            if is_page(path):
                write_page(posed(scene), path)
            else:
                write_splat(scene, path)
            status.say(f"Saved {len(scene):,} Gaussians as {path}")
