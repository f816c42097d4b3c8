"""nerfstudio's cameras: OpenGL axes, float32, in a frame that its viewer can move about in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras

from ns_splat.scene.camera import OPENCV_FROM_OPENGL, Camera
from ns_splat.scene.similarity import Similarity

_COMFORTABLE = (0.1, 15.0)  # viewing distances that the viewer's orbit allows, with room to spare


@dataclass(frozen=True)
class HostFrame:
    """The frame of `splat.ply`, scaled by a power of ten where the viewer could not cope with its units."""

    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    scale: float = 1.0
    distance: float = 1.0
    """The viewing distance, in this frame."""

    @staticmethod
    def around(origin: Sequence[float] | np.ndarray, viewing_distance: float) -> HostFrame:
        comfortable = _COMFORTABLE[0] <= viewing_distance <= _COMFORTABLE[1]
        scale = 1.0 if comfortable else 10.0 ** -round(math.log10(viewing_distance))
        return HostFrame(tuple(map(float, origin)), scale, scale * viewing_distance)

    @property
    def host_from_world(self) -> Similarity:
        return Similarity(translation=-self.scale * np.array(self.origin), scale=self.scale)

    def to_host(self, cameras: Sequence[Camera]) -> Cameras:
        poses = [camera.transformed(self.host_from_world).camera_from_world.inverse() for camera in cameras]
        rows = np.stack([np.column_stack([pose.rotation @ OPENCV_FROM_OPENGL, pose.translation]) for pose in poses])
        intrinsics = torch.tensor([[c.fx, c.fy, c.cx, c.cy] for c in cameras], dtype=torch.float32).split(1, dim=1)
        width, height = torch.tensor([[camera.width, camera.height] for camera in cameras]).split(1, dim=1)
        return Cameras(torch.from_numpy(rows).float(), *intrinsics, width=width, height=height)

    def from_host(self, camera: Cameras) -> Camera:
        rows = camera.camera_to_worlds.reshape(3, 4).double().numpy(force=True)
        pose = Similarity(rows[:, :3] @ OPENCV_FROM_OPENGL, rows[:, 3]).inverse()
        fx, fy, cx, cy = (float(value) for value in (camera.fx, camera.fy, camera.cx, camera.cy))
        size = max(1, int(camera.width)), max(1, int(camera.height))
        return Camera(pose, fx, fy, cx, cy, *size).transformed(self.host_from_world.inverse())
