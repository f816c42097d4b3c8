"""A splat file or a run, read for showing: its instances are kept, and it knows its photos and which way is up."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.files.captures import Shot, cameras_as_held, read_capture
from ns_splat.files.inputs import INSTANCED, may_be_run, run_of
from ns_splat.files.runs import load_scene, load_splat
from ns_splat.files.splats import DEFAULT_SPZ, SpzOptions, read_scene
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.overview import Vector, Viewpoint, first_view, subject_points, viewpoint_of
from ns_splat.scene.upright import is_surveyed, up_of


@dataclass(frozen=True, eq=False)
class PosedScene:
    """A scene with the photos that it was made from, if they are known."""

    scene: InstancedScene[np.ndarray]
    shots: Sequence[Shot] = ()
    given_up: Vector | None = None
    """The direction that the user named as up."""

    @cached_property
    def gaussians(self) -> Gaussians[Tensor]:
        """The expanded scene, on the CPU."""
        return self.scene.expanded().to("cpu")

    @cached_property
    def up(self) -> Vector:
        """The user's, or else that of the photos, or else a guess from the splat's shape."""
        return up_of(self.gaussians, cameras_as_held(self.shots)) if self.given_up is None else self.given_up

    def first_view(self) -> Viewpoint:
        return first_view(self.gaussians, self.up, [shot.camera for shot in self.shots])

    def photo_views(self) -> dict[str, Viewpoint]:
        """The upright view of each photo, by its name."""
        points = subject_points(self.gaussians)[::4]
        return {shot.name: viewpoint_of(shot.camera, points, self.up) for shot in self.shots}


def read_posed_scene(path: Path, up: Vector | None = None, spz: SpzOptions = DEFAULT_SPZ) -> PosedScene:
    """From a splat file, a SOG folder, or a run's folder or `config.yml`. Raises InputError."""
    if not may_be_run(path):
        return PosedScene(read_scene(path, spz), (), up)
    source = load_splat(path)
    scene = load_scene(path) if (run_of(path) / INSTANCED).is_file() else InstancedScene(source.gaussians)
    return PosedScene(scene, photographed(source.capture), up)


def photographed(capture: Path | None) -> Sequence[Shot]:
    """The capture's real photos, without stand-in renders. A splat can be shown without them, so none is no error."""
    with suppress(InputError):
        return [shot for shot in (read_capture(capture).shots if capture else ()) if not is_surveyed(shot.camera)]
    return ()
