"""A capture as it lies on disk: which photo was taken from where, through which lens."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from ns_splat.errors import InputError
from ns_splat.files.captures.lens import Lens
from ns_splat.files.captures.response import Response
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Points
from ns_splat.scene.similarity import Similarity


@dataclass(frozen=True, eq=False)
class Shot:
    """A photo that has not been decoded."""

    name: str
    """Unique in its capture, with `/` after any sub-folder."""
    path: Path
    camera: Camera
    """The undistorted pinhole, at the stored photo's size."""
    lens: Lens
    """What the stored pixels were taken through."""
    mask: Path | None = None
    held_out: bool | None = None
    """Where the capture states its own split, as one that a run wrote does."""
    unused: bool = False
    """Whether it is on neither side of the split: the capture says so, or its pose is wrong."""
    response: Response | None = None
    """The vignetting and tone curve that loading undoes."""

    def transformed(self, target_from_source: Similarity) -> Shot:
        return replace(self, camera=self.camera.transformed(target_from_source))


@dataclass(frozen=True, eq=False)
class Capture:
    path: Path
    """Absolute. Reading it again gives the same capture."""
    shots: tuple[Shot, ...]
    """Those whose photo exists, in name order."""
    points: Points | None
    missing: tuple[Similarity, ...] = ()
    """`camera_from_world` of the listed photos that do not exist."""
    capture_from_original: Similarity = field(default_factory=Similarity)
    """How the tool that wrote `transforms.json` turned the frame that the cameras were solved in."""
    declared_upright: bool = False
    """Whether `transforms.json` tells nerfstudio not to turn the scene."""
    points_file: Path | None = None
    """The PLY that `points` came from."""

    @property
    def unused_names(self) -> list[str]:
        return [shot.name for shot in self.shots if shot.unused]

    def without(self, names: Collection[str]) -> Capture:
        """The capture with the named shots marked `unused`."""
        shots = tuple(replace(shot, unused=True) if shot.name in names else shot for shot in self.shots)
        return replace(self, shots=shots)

    def split(self, holdout: int) -> tuple[list[Shot], list[Shot]]:
        """The shots to train on, and those held out: as the capture states, or else every `holdout`-th from the first.

        0 holds none out.
        """
        if holdout < 0:
            raise InputError(f"--holdout must be 0 or more, not {holdout}")
        train: list[Shot] = []
        held_out: list[Shot] = []
        for index, shot in enumerate(shot for shot in self.shots if not shot.unused):
            aside = holdout > 0 and (index % holdout == 0 if shot.held_out is None else shot.held_out)
            (held_out if aside else train).append(shot)
        if held_out and not train:
            raise InputError(f"{self.path}: --holdout {holdout} leaves no photo to train on; pass --holdout 0")
        return train, held_out
