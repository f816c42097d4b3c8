"""The viser that nerfstudio pins lists its whole archive of icons for each one, which doubles the viewer's start."""

from __future__ import annotations

import tarfile
from functools import cache


def read_icons_once() -> None:
    from viser import _gui_api, _gui_handles

    _gui_api.svg_from_icon = _gui_handles.svg_from_icon = lambda icon_name: _icons()[f"{icon_name}.svg"]


@cache
def _icons() -> dict[str, str]:
    from viser._icons import ICONS_DIR

    with tarfile.open(ICONS_DIR / "tabler-icons.tar") as archive:
        return {member.name: file.read().decode() for member in archive if (file := archive.extractfile(member))}
