"""Where the host's viewer, which was made for NeRFs and long runs, is slow or wrong for a splat."""

from __future__ import annotations

import tarfile
import threading
from functools import cache
from typing import Any

from nerfstudio.data.scene_box import OrientedBox

FEWEST_ROWS = 270  # of a view in motion
_TRAINING_SHARE = 0.9  # of the time, while a page is open, as the host has it


def start_sooner() -> None:
    from viser import _client_autobuild, _gui_api, _gui_handles

    # Its page comes built. The check goes through every process of the machine, and fails if one ends meanwhile.
    _client_autobuild.ensure_client_is_built = lambda: None
    # It would list its whole archive of icons for each one.
    _gui_api.svg_from_icon = _gui_handles.svg_from_icon = lambda icon_name: _icons()[f"{icon_name}.svg"]


@cache
def _icons() -> dict[str, str]:
    from viser._icons import ICONS_DIR

    with tarfile.open(ICONS_DIR / "tabler-icons.tar") as archive:
        return {member.name: file.read().decode() for member in archive if (file := archive.extractfile(member))}


def keep_sharp(machine: Any) -> None:
    """The host shrinks a moving view until it takes 1/30 s. A splat's time is mostly per Gaussian, whatever the
    view's size, so a large one would shrink to 30 rows and be no faster."""

    def size(aspect: float) -> tuple[int, int]:
        height, width = type(machine)._calculate_image_res(machine, aspect)
        least = min(FEWEST_ROWS, int(machine.viewer.control_panel.max_res / max(1, aspect)))
        return (height, width) if height >= least else (least, int(least * aspect))

    machine._calculate_image_res = size


def hang_photos_for_first_page(viewer: Any) -> None:
    """The host makes a thumbnail of every photo before it starts, which takes seconds. Most runs are never watched."""
    hang, visited = viewer.init_scene, threading.Event()

    def init_scene(*arguments: Any, **options: Any) -> None:
        # Training waits for it before it exits, as a thread that is cut off inside torch aborts the process.
        hanging = threading.Thread(target=hang, args=arguments, kwargs=options, daemon=viewer.trainer is None)

        def when_visited() -> None:
            visited.wait()
            hanging.start()

        threading.Thread(target=when_visited, daemon=True).start()

    viewer.init_scene, viewer.camera_handles, viewer.train_util = init_scene, {}, _TRAINING_SHARE
    viewer.viser_server.on_client_connect(lambda _: visited.set())


def crop_in_file_units(panel: Any, scale: float) -> None:
    """The panel's crop box goes into the `ns-export` command that it offers, which crops in the splat's own units."""

    class Panel(type(panel)):  # type: ignore[misc]
        @property
        def crop_obb(self) -> OrientedBox:
            box = super().crop_obb
            return OrientedBox(box.R, box.T / scale, box.S / scale)

    panel.__class__ = Panel
