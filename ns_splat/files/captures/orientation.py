"""Which way was up for those who took the photos."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ns_splat.files.captures import pictures
from ns_splat.files.captures.capture import Shot
from ns_splat.scene import upright
from ns_splat.scene.camera import Camera
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import evenly_spaced

_CONSULTED = 64
_QUARTER_TURNS = {6: 1, 3: 2, 8: 3}
"""By EXIF orientation: how often the stored picture is turned clockwise to be shown."""
_CLOCKWISE = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])


def cameras_as_held(shots: Sequence[Shot]) -> list[Camera]:
    """The cameras of some of the shots, rolled so that each picture's top is up, for `upright.up_of`.

    Phones store a photo as the sensor lies, and tag how it was held. Only the poses are rolled, not the intrinsics.
    """
    cameras = []
    with pictures.without_size_warnings():
        for shot in evenly_spaced(shots, _CONSULTED):
            roll = np.linalg.matrix_power(_CLOCKWISE, _QUARTER_TURNS.get(pictures.orientation(shot.path), 0))
            cameras.append(replace(shot.camera, camera_from_world=Similarity(roll) @ shot.camera.camera_from_world))
    return cameras


def up_of_shots(shots: Sequence[Shot]) -> upright.Vector | None:
    """Up by the photos alone. None if there are none, or only renders that stood in for photos."""
    return upright.up_of_cameras(cameras_as_held(shots))
