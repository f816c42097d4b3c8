"""Makes nerfstudio's viewer start quickly, and contact nobody.

`ns-viewer` builds its `Viewer` by name, and that starts a server in its constructor, so neither can be subclassed.
A few of their names are replaced instead, only while the constructor runs for one of our models.
"""

from __future__ import annotations

import re
import tarfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob: ws: wss:"
_ANALYTICS = re.compile(r"<!-- Google tag.*?(?=<meta charset)", re.DOTALL)

_replacements = ExitStack()


def begin() -> None:
    """To be called before the viewer's constructor starts its server."""
    from unittest import mock

    import viser
    from nerfstudio.viewer.render_panel import RenderTabState
    from viser import infra

    end()
    configure_theme = viser.GuiApi.configure_theme

    class Server(infra.WebsockServer):
        def __init__(self, http_server_root: Path, **options: Any) -> None:
            root: Any = _ClientFile(http_server_root)
            super().__init__(http_server_root=root, **options)

    def plain_theme(gui: Any, **theme: Any) -> None:
        """Leaves out the title bar, whose logo is remote."""
        theme["titlebar_content"] = None
        configure_theme(gui, **theme)

    replaced = {
        "viser.infra.WebsockServer": Server,
        "viser.GuiApi.configure_theme": plain_theme,
        # The page comes built. The check goes through every process of the machine, and fails if one ends meanwhile.
        "viser._client_autobuild.ensure_client_is_built": lambda: None,
        # viser lists its whole archive of icons for each one.
        "viser._gui_api.svg_from_icon": _icon,
        "viser._gui_handles.svg_from_icon": _icon,
        # Our own tabs fill these.
        "nerfstudio.viewer.viewer.populate_render_tab": lambda *_: RenderTabState(False, 0, 0, 1, "Perspective"),
        "nerfstudio.viewer.viewer.populate_export_tab": lambda *_: None,
    }
    for name, replacement in replaced.items():
        _replacements.enter_context(mock.patch(name, replacement))


def end() -> None:
    """Gives viser and nerfstudio their own names back."""
    _replacements.close()


@dataclass(frozen=True)
class _ClientFile:
    """As much of a `Path` as viser's server uses. It serves only the client's files, and no analytics."""

    root: Path
    name: str = ""

    def __truediv__(self, name: str) -> _ClientFile:
        return _ClientFile(self.root, name)

    def exists(self) -> bool:
        return ".." not in Path(self.name).parts and (self.root / self.name).is_file()

    def read_bytes(self) -> bytes:
        content = (self.root / self.name).read_bytes()
        if self.name != "index.html":
            return content
        policy = f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}" />'
        return _ANALYTICS.sub(policy, content.decode()).encode()


def _icon(name: str) -> str:
    return _icons()[f"{name}.svg"]


@cache
def _icons() -> dict[str, str]:
    from viser._icons import ICONS_DIR

    with tarfile.open(ICONS_DIR / "tabler-icons.tar") as archive:
        return {member.name: file.read().decode() for member in archive if (file := archive.extractfile(member))}
