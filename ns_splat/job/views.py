"""A run's photos: its capture, the split into training and held-out photos, and their working size."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ns_splat.files.captures import Capture, Shot, checked, load_photos, read_capture, working_camera
from ns_splat.files.run_folder import found_path, stored_path
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo

logger = logging.getLogger(__name__)

HOLDOUT = 8


@dataclass(frozen=True, eq=False)
class Views:
    """A capture as one run sees it. Nothing is read before it is asked for."""

    path: Path
    holdout: int
    max_pixels: int
    scale: float = 1.0
    """A factor on the photos' sides, applied after `max_pixels`."""
    generated: bool = False
    """Whether the pictures are renders that stand in for photos."""
    held_out: Sequence[str] | None = None
    """The held-out photos by name, once a run has split the capture. They overrule `holdout`."""
    training: Sequence[str] | None = None
    """The training photos by name, for a run that is resumed."""
    left_out: Sequence[str] | None = ()
    """The photos that an earlier check has left out, by name. With None, the capture is checked now."""

    @cached_property
    def capture(self) -> Capture:
        capture = read_capture(self.path)
        return checked(capture) if self.left_out is None else capture.without({*self.left_out})

    @property
    def left_out_names(self) -> list[str]:
        """The photos that are not used, including any that a copy of the capture lacks for that reason."""
        return sorted({*(self.left_out or ()), *self.capture.unused_names})

    @cached_property
    def train_shots(self) -> list[Shot]:
        if self.training is not None:
            return self._named(self.training)
        held_out = set(self.held_out_shots)
        return [shot for shot in self.capture.shots if not shot.unused and shot not in held_out]

    @cached_property
    def held_out_shots(self) -> list[Shot]:
        present = {shot.name for shot in self.capture.shots}
        if self.held_out is None and self.training is not None:  # Checkpoints of format 1 name only these.
            return self._named(present - {*self.training})
        if self.held_out is None:
            return self.capture.split(self.holdout)[1]
        if gone := sorted({*self.held_out} - present):
            logger.warning(f"{self.path} no longer has these held-out photos: {', '.join(gone)}")
        return self._named(self.held_out)

    @cached_property
    def train_photos(self) -> list[Photo]:
        return load_photos(self.train_shots, self.pixels)

    @cached_property
    def held_out_photos(self) -> list[Photo]:
        """The held-out photos that can be scored, which a wholly masked one cannot."""
        return [photo for photo in load_photos(self.held_out_shots, self.pixels) if not photo.wholly_masked]

    @cached_property
    def train_cameras(self) -> list[Camera]:
        return [working_camera(shot, self.pixels) for shot in self.train_shots]

    @cached_property
    def pixels(self) -> int:
        """The number of pixels that larger photos are shrunk to."""
        largest = max(shot.camera.width * shot.camera.height for shot in self.capture.shots)
        return max(1, round(min(largest, self.max_pixels) * self.scale**2))

    def poses(self) -> dict[str, list[list[float]]]:
        """Each training photo's `camera_from_world`, by which a resumed run recognises its capture."""
        return {shot.name: shot.camera.camera_from_world.matrix.tolist() for shot in self.train_shots}

    def plain(self, run: Path) -> dict[str, Any]:
        """What a run in that folder stores."""
        path, from_run = stored_path(self.path, run)
        return {
            "path": path,
            "path_from_run": from_run,
            "holdout": self.holdout,
            "max_pixels": self.max_pixels,
            "scale": self.scale,
            "generated": self.generated,
            "held_out": [shot.name for shot in self.held_out_shots],
            "left_out": self.left_out_names,
        }

    @staticmethod
    def from_plain(stored: Mapping[str, Any], run: Path) -> Views:
        fields = dict(stored)
        path = found_path(run, fields.pop("path"), fields.pop("path_from_run", None))
        return Views(path, **fields)

    def _named(self, names: Sequence[str] | set[str]) -> list[Shot]:
        wanted = set(names)
        return [shot for shot in self.capture.shots if shot.name in wanted]
