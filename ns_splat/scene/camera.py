"""The one camera type."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ns_splat.scene.similarity import Similarity

OPENCV_FROM_OPENGL = np.diag([1.0, -1.0, -1.0])
"""Turns camera axes from nerfstudio's and `transforms.json`'s convention into ours, and back."""


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole with OpenCV axes: x right, y down, z forward. The first pixel's centre is at (0.5, 0.5)."""

    camera_from_world: Similarity
    """Rigid: its scale is 1."""
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    @property
    def centre(self) -> NDArray[np.float64]:
        return self.camera_from_world.inverse().translation

    def resized(self, width: int, height: int) -> Camera:
        """The same view on another grid of pixels."""
        return on_grid(self, width, height)

    def within(self, pixels: int) -> Camera:
        """The same view in about that many pixels, unless it has fewer."""
        factor = min(1.0, math.sqrt(pixels / (self.width * self.height)))
        return self.resized(max(1, round(self.width * factor)), max(1, round(self.height * factor)))

    def zoomed(self, factor: float) -> Camera:
        """With its focal lengths multiplied by `factor`."""
        return replace(self, fx=factor * self.fx, fy=factor * self.fy)

    def transformed(self, target_from_source: Similarity) -> Camera:
        """The camera that sees the transformed world as this one sees the original."""
        pose = Similarity(scale=target_from_source.scale) @ self.camera_from_world @ target_from_source.inverse()
        return replace(self, camera_from_world=replace(pose, scale=1.0))

    def project(self, points: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Pixel positions (n, 2) and depths (n,) of world points."""
        x, y, z = self.camera_from_world.apply(points).T
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.column_stack([x / z * self.fx + self.cx, y / z * self.fy + self.cy]), z

    def rays(self, pixels: ArrayLike) -> NDArray[np.float64]:
        """The points (n, 3) at depth 1, in the camera's frame, behind pixel positions (n, 2)."""
        pixels = np.asarray(pixels, dtype=np.float64)
        return np.column_stack([(pixels - [self.cx, self.cy]) / [self.fx, self.fy], np.ones(len(pixels))])

    def sees(self, points: ArrayLike) -> NDArray[np.bool_]:
        """Which world points lie in front of the camera and inside its picture."""
        pixels, depths = self.project(points)
        x, y = pixels.T
        return (depths > 0) & (x >= 0) & (x < self.width) & (y >= 0) & (y < self.height)

    @staticmethod
    def looking_at(eye: ArrayLike, target: ArrayLike, up: ArrayLike, focal: float, width: int, height: int) -> Camera:
        """A camera at `eye` with `target` in the middle of its picture."""
        eye = np.asarray(eye, dtype=np.float64)
        forward = np.asarray(target) - eye
        right = np.cross(forward, np.asarray(up))
        rotation = np.stack([axis / np.linalg.norm(axis) for axis in (right, np.cross(forward, right), forward)])
        return Camera(Similarity(rotation, -rotation @ eye), focal, focal, width / 2, height / 2, width, height)


def on_grid(intrinsics: Any, width: int, height: int) -> Any:
    """A dataclass that has a camera's `fx`, `fy`, `cx`, `cy`, `width` and `height`, for a picture of another size."""
    old, x, y = intrinsics, width / intrinsics.width, height / intrinsics.height
    return replace(old, fx=old.fx * x, fy=old.fy * y, cx=old.cx * x, cy=old.cy * y, width=width, height=height)
