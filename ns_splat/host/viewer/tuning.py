"""Where nerfstudio's viewer, which was made for NeRFs and long runs, is slow or wrong for a splat.

Each function changes one viewer, and no class or module.
"""

from __future__ import annotations

import threading
from typing import Any

FEWEST_ROWS = 270  # of a view in motion
_TRAINING_SHARE = 0.9  # of the time, while a page is open, as the host has it


def keep_sharp(machine: Any) -> None:
    """Keeps a moving view of one page at `FEWEST_ROWS` or more.

    The host shrinks a moving view until it takes 1/30 s. A splat's time is mostly per Gaussian, whatever the view's
    size, so a large one would shrink to 30 rows and be no faster.
    """

    def size(aspect: float) -> tuple[int, int]:
        height, width = type(machine)._calculate_image_res(machine, aspect)
        least = min(FEWEST_ROWS, int(machine.viewer.control_panel.max_res / max(1, aspect)))
        return (height, width) if height >= least else (least, int(least * aspect))

    machine._calculate_image_res = size


def hang_photos_for_first_page(viewer: Any) -> None:
    """Puts off the photos' thumbnails, which take seconds, until a page opens. Most runs are never watched."""
    hang = viewer.init_scene
    visited = threading.Event()

    def init_scene(*arguments: Any, **options: Any) -> None:
        # Training waits for it before it exits, as a thread that is cut off inside torch aborts the process.
        hanging = threading.Thread(target=hang, args=arguments, kwargs=options, daemon=viewer.trainer is None)

        def when_visited() -> None:
            visited.wait()
            hanging.start()

        threading.Thread(target=when_visited, daemon=True).start()

    viewer.init_scene = init_scene
    viewer.camera_handles = {}
    viewer.train_util = _TRAINING_SHARE
    viewer.viser_server.on_client_connect(lambda _: visited.set())


def hide_training_controls_when_done(viewer: Any) -> None:
    """Hides the pause button, the training speed and the step: now if nothing trains, or else when training ends."""

    def hide() -> None:
        viewer.pause_train.visible = False
        viewer.resume_train.visible = False
        viewer.control_panel._train_speed.set_hidden(True)
        viewer.control_panel._train_util.set_hidden(True)
        viewer.make_stats_markdown = lambda _, size: f"Resolution: {size}" if size else viewer.stats_markdown.content
        viewer.stats_markdown.content = viewer.stats_markdown.content.partition("\n")[2]

    if viewer.trainer is None:
        hide()
    else:
        viewer.training_complete = hide


def crop_in_file_units(panel: Any, scale: float) -> None:
    """The control panel's crop box is in the viewer's frame. This makes it give one in the splat's own units."""
    from nerfstudio.data.scene_box import OrientedBox

    class Panel(type(panel)):  # type: ignore[misc]
        @property
        def crop_obb(self) -> OrientedBox:
            box = super().crop_obb
            return OrientedBox(box.R, box.T / scale, box.S / scale)

    panel.__class__ = Panel
