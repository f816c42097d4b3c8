"""What the methods' panels in the viewer share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from nerfstudio.viewer.viewer_elements import ViewerClick, ViewerControl
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.scene.camera import Camera
from ns_splat.scene.rendering import render
from ns_splat.scene.similarity import Similarity

if TYPE_CHECKING:
    from nerfstudio.viewer.viewer import Viewer


def as_text(text: str) -> str:
    """The text, escaped for viser's Markdown, which is MDX and so could run what a file's name holds."""
    return "".join(letter if letter.isalnum() or letter == " " else f"&#{ord(letter)};" for letter in text)


def legend(colours: Mapping[str, tuple[int, int, int]]) -> str:
    """A line of Markdown that names each colour."""
    return " ".join(
        f"<span style={{{{color: 'rgb{rgb}'}}}}>■</span>&nbsp;{as_text(name)}" for name, rgb in colours.items()
    )


class Status:
    """A box of text with a fixed height, so that the buttons below it stay where they are."""

    def __init__(self, gui: Any, text: str, lines: int = 3) -> None:
        self._lines = lines
        self._markdown = gui.add_markdown("")
        self.say(text)

    def say(self, text: str) -> None:
        self._fill("div", "", text)

    def show_command(self, text: str) -> None:
        """One click selects all of it."""
        self._fill("div role='code'", "fontFamily: 'monospace', userSelect: 'all', whiteSpace: 'pre-wrap'", text)

    @contextmanager
    def telling_errors(self) -> Iterator[None]:
        """Shows what is wrong with the user's input or the disk, which would otherwise go to the terminal."""
        try:
            yield
        except (InputError, OSError) as error:
            self.say(str(error))

    def _fill(self, tag: str, style: str, text: str) -> None:
        box = f"fontSize: 13, lineHeight: '18px', height: {18 * self._lines}, overflow: 'hidden auto'"
        self._markdown.content = f"<{tag} style={{{{{box}, overflowWrap: 'anywhere', {style}}}}}>{as_text(text)}</div>"


class MethodPanel(ViewerControl):
    """A folder of controls above the host's. The viewer finds it on the model, and `ns-render` never opens it."""

    title: str | None = None
    """The folder's title. Without one, the controls stand alone."""
    opened = False

    def build(self, gui: Any) -> None:
        """Adds viser's controls."""

    def drawn(self, splat: Any) -> Any:
        """What is drawn in place of the model's splat."""
        return splat

    def edited(self, splat: Any) -> Any:
        """What is exported in place of the model's splat: the same object, unless the user has edited it."""
        return splat

    def overlaid(self, rgb: Tensor, depth: Tensor, camera: Camera) -> Tensor:
        """The picture, with whatever is laid over it."""
        return rgb

    def _setup(self, viewer: Viewer) -> None:
        from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO

        super()._setup(viewer)
        self.model = viewer.pipeline.model
        self.folder = viewer.log_filename.parent
        """The run's folder, or for a splat file the working folder."""
        self.viser_from_world = Similarity(scale=VISER_NERFSTUDIO_SCALE_RATIO) @ self.model.frame.host_from_world
        self.distance = VISER_NERFSTUDIO_SCALE_RATIO * self.model.frame.distance
        """The viewing distance, in viser's frame."""
        gui = self.viser_server.gui
        with gui.add_folder(self.title, order=-1) if self.title else nullcontext():
            self.build(gui)
        self.opened = True

    def redraw(self) -> None:
        with suppress(KeyError):  # A page is just opening or closing.
            self.viewer._trigger_rerender()

    def redrawing(self, control: Any, before: Callable[[], object] = lambda: None) -> Any:
        """The control, whose changes now call `before` and give a new picture."""

        @control.on_update
        def _(_: object) -> None:
            before()
            self.redraw()

        return control

    def await_click(self, then: Callable[[ViewerClick], None]) -> None:
        """Until that click, dragging does not turn the view."""

        def once(click: ViewerClick) -> None:
            self.unregister_pointer_cb()
            then(click)

        self.register_pointer_cb("click", once)

    def surface_at(self, click: ViewerClick) -> np.ndarray | None:
        """The point of the world that was clicked, if anything solid is drawn there."""
        frame = self.model.frame
        way = np.array(click.direction)
        eye = frame.host_from_world.inverse().apply(click.origin)
        reach = frame.distance / frame.scale
        camera = Camera.looking_at(eye, eye + reach * way, np.eye(3)[np.abs(way).argmin()], 500.0, 1, 1)
        with self.viewer.train_lock:
            found = render(self.model.drawn(), camera, with_depth=True)
        if found.depth is None or found.alpha < 0.5:
            return None
        return eye + float(found.depth) * camera.camera_from_world.rotation[2]
