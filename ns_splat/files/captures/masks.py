"""Finds a photo's mask under the names that the common tools give it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ns_splat.files.captures.layout import Finder

MASK_FOLDERS = ("masks", "mask")
_INVERTED_PREFIX = "dynamic_mask_"  # instant-ngp marks the pixels to ignore, where other tools mark those to keep.
_ENDINGS = (".mask.png", "_mask.png")  # Those of RealityScan and of Metashape.


def is_mask_name(name: str) -> bool:
    """Whether a file that lies among photos is a mask by its name."""
    return name.lower().endswith(_ENDINGS) or name.startswith(_INVERTED_PREFIX)


def is_inverted(mask: Path) -> bool:
    """Whether the mask's black pixels are the ones to keep."""
    return mask.name.startswith(_INVERTED_PREFIX)


@dataclass(frozen=True)
class MaskFinder:
    """Looks for masks beside the photos and in the capture's folder of masks."""

    finder: Finder
    root: Path
    """The capture's folder."""
    plain_names: bool
    """Whether a file that only bears its photo's name counts in the folder of masks, as it does for COLMAP."""

    @property
    def folder(self) -> Path | None:
        return next((self.root / name for name in MASK_FOLDERS if (self.root / name).is_dir()), None)

    def mask_of(self, name: str, photo: Path) -> Path | None:
        beside = self.finder.first(photo.parent, [*_marked(photo.name), f"{_INVERTED_PREFIX}{photo.stem}.png"])
        if beside or not self.folder:
            return beside
        plain = [f"{name}.png", f"{os.path.splitext(name)[0]}.png", name] if self.plain_names else []
        return self.finder.first(self.folder, [*plain, *_marked(name)])


def _marked(name: str) -> list[str]:
    return [base + ending for base in (name, os.path.splitext(name)[0]) for ending in _ENDINGS]
