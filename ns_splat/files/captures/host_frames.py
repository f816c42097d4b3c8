"""The frames that nerfstudio's dataparsers put a capture in, which is where splatfacto's exports stay."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.captures.capture import Capture
from ns_splat.scene.similarity import Similarity

HOST_FROM_COLMAP = Similarity(np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]))
"""Applied to COLMAP's world by the `colmap` dataparser and by `ns-process-data`."""
EARLY_HOST_FROM_COLMAP = Similarity(np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]]))
"""Applied by versions of `ns-process-data` that did not record it."""
_PARALLEL = 1e-6  # The host's threshold.


def host_frames(capture: Capture) -> list[Similarity]:
    """Each `capture_from_host` that the `nerfstudio-data` and `colmap` dataparsers' defaults may have given.

    A splat does not say which parser read the capture, nor whether photos that are missing now were there. If
    `transforms.json` was turned from an original frame, that frame comes last: a run whose capture has moved is in it.
    """
    present = [shot.camera.camera_from_world for shot in capture.shots]
    original_from_capture = capture.capture_from_original.inverse()
    frames = []
    for cameras in (present, [*present, *capture.missing]):
        frames += [
            _normalised(cameras, Similarity(), level=not capture.declared_upright),
            _normalised(cameras, HOST_FROM_COLMAP @ original_from_capture),
            _normalised(cameras, EARLY_HOST_FROM_COLMAP @ original_from_capture),
        ]
    if not _same(capture.capture_from_original, Similarity()):
        frames.append(capture.capture_from_original)
    return [frame for index, frame in enumerate(frames) if not any(_same(frame, other) for other in frames[:index])]


def _normalised(cameras: list[Similarity], parsed_from_capture: Similarity, level: bool = True) -> Similarity:
    """The cameras' mean up vector becomes z, their mean position 0, and their largest coordinate 1."""
    poses = [parsed_from_capture @ camera_from_world.inverse() for camera_from_world in cameras]
    centres = np.array([pose.translation for pose in poses])
    rotation = _onto_z(-np.sum([pose.rotation[:, 1] for pose in poses], axis=0)) if level else np.eye(3)
    middle = centres.mean(axis=0)
    reach = float(np.abs((centres - middle) @ rotation.T).max()) or 1.0
    return parsed_from_capture.inverse() @ Similarity(rotation.T, middle, reach)


def _onto_z(up: NDArray[np.float64]) -> NDArray[np.float64]:
    """The shortest turn. Upside down, it is the half turn about y that the host picks."""
    from scipy.spatial.transform import Rotation

    axis = np.cross(up, [0, 0, 1])
    if np.abs(axis).sum() <= _PARALLEL * np.linalg.norm(up):
        return np.eye(3) if up[2] >= 0 else np.diag([-1.0, 1, -1])
    sine = np.linalg.norm(axis)
    return Rotation.from_rotvec(axis / sine * np.arctan2(sine, up[2])).as_matrix()


def _same(a: Similarity, b: Similarity) -> bool:
    return np.allclose((a.inverse() @ b).matrix, np.eye(4), atol=1e-5)
