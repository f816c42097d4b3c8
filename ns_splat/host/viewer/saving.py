"""What the Render and Export tabs share: the scene as the user has edited and cropped it, and new files for it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.scene.instanced import InstancedScene


def new_file(folder: Path, name: str, suffix: str) -> Path:
    """An absolute path in `folder` that nothing has yet. A name that is taken gets a number."""
    name = name.strip().removesuffix(suffix)
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name):
        raise InputError("Give a name that has no slash and does not start with a dot.")
    folder.mkdir(exist_ok=True)
    names = (name if number == 1 else f"{name}-{number}" for number in itertools.count(1))
    return next(path for each in names if not (path := folder.absolute() / f"{each}{suffix}").exists())


@dataclass(frozen=True, eq=False)
class ShownScene:
    """The scene of one viewer."""

    viewer: Any
    source: Sequence[object]
    """The arguments by which `ns-splat` reads it from the disk, as it was opened. Empty if it is not there yet."""

    @property
    def folder(self) -> Path:
        """Where files are saved: the run's folder, or for a splat file the working folder."""
        return self.viewer.log_filename.parent

    @property
    def is_on_disk(self) -> bool:
        model = self.viewer.pipeline.model
        untouched = model.panel.edited(model.held()) is model.held() and not self.viewer.control_panel.crop_viewport
        return bool(self.source) and untouched

    def copy(self) -> InstancedScene[np.ndarray]:
        """The scene with its edits and its crop, but without a panel's tints. Training goes on without changing it."""
        model = self.viewer.pipeline.model
        with self.viewer.train_lock:
            splat = model.panel.edited(model.held())
            scene = splat if isinstance(splat, InstancedScene) else InstancedScene(splat)
            if self.viewer.control_panel.crop_viewport:
                whole = scene.expanded()
                scene = InstancedScene(whole[self.viewer.control_panel.crop_obb.within(whole.means).reshape(-1)])
            return InstancedScene(scene.background.numpy().map(np.copy), scene.templates)
