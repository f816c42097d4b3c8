"""Where a capture keeps its files."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from ns_splat.files.captures.pictures import SUFFIXES

_TRANSFORMS = ("transforms.json", "transforms_train.json")
_MODEL_PLACES = ("sparse/*/", "sparse/", "colmap/sparse/*/", "colmap/sparse/", "colmap/", "", "[0-9]*/")
PHOTO_FOLDERS = ("images", "images_2", "images_4", "images_8")
"""Full size first. Downloads often come with a smaller set only."""


def transforms_file(path: Path) -> Path | None:
    """The `transforms.json` that `path` is or holds."""
    candidates = [path] if path.suffix.lower() == ".json" and path.is_file() else [path / name for name in _TRANSFORMS]
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def colmap_models(folder: Path) -> list[Path]:
    """The folder of each COLMAP model. `read_capture` takes any one of them, and finds its photos."""
    for place in _MODEL_PLACES:
        if found := {file.parent for suffix in ("bin", "txt") for file in folder.glob(f"{place}cameras.{suffix}")}:
            return sorted(found, key=lambda model: (len(model.name), model.name))
    return []


def colmap_roots(model: Path) -> list[Path]:
    """The folders that may hold a model's photos and masks, nearest first."""
    roots = [model]
    while (last := roots[-1]).name.isdecimal() or last.name in ("sparse", "colmap") or last.parent.name == "sparse":
        roots.append(last.parent)
    return roots


class Finder:
    """Finds listed files that have moved between systems, which differ in slashes, letter case and accents."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, Path]] = {}

    def first(self, folder: Path, names: Iterable[str]) -> Path | None:
        found = (self._walk(folder, name.replace("\\", "/")) for name in names)
        return next((path for path in found if path and path.is_file()), None)

    def photo(self, folder: Path, name: str) -> Path | None:
        """Also by a name without its suffix, as Blender scenes list them."""
        return self.first(folder, (name + suffix for suffix in ("", *SUFFIXES)))

    def _walk(self, folder: Path, name: str) -> Path | None:
        if (folder / name).exists():
            return folder / name
        for part in Path(name).parts:
            match = folder / part if (folder / part).exists() else self._index(folder).get(spelling(part))
            if match is None:
                return None
            folder = match
        return folder

    def _index(self, folder: Path) -> dict[str, Path]:
        if folder not in self._folders:
            self._folders[folder] = {spelling(path.name): path for path in sorted(folder.glob("*"))}
        return self._folders[folder]


def spelling(name: str) -> str:
    """What all ways to write a name have in common, whatever the letter case and Unicode form."""
    return unicodedata.normalize("NFC", name).casefold()
