"""Sizes that suit the device and the capture, for what the user leaves open."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ns_splat.scene.camera import Camera


@dataclass(frozen=True)
class Allowance:
    max_pixels: int
    """Per photo."""
    max_gaussians: int
    pixels_per_gaussian: int
    """Over all photos."""
    steps_per_photo: int
    min_steps: int
    max_work: float
    """Pixels times steps, where a Gaussian counts as `_GAUSSIAN_PIXELS` pixels."""

    def budget(self, cameras: Sequence[Camera], steps: int | None = None) -> int:
        """A run of fewer `steps` than usual gets fewer Gaussians, as it could not settle them all."""
        wanted = sum(camera.width * camera.height for camera in cameras) / self.pixels_per_gaussian
        wanted = min(wanted, self.max_gaussians)
        if steps:
            wanted *= min(1.0, steps / self.steps(cameras, self.budget(cameras))) ** 0.5
        return int(round(max(wanted, self.max_gaussians / 8), -3))

    def steps(self, cameras: Sequence[Camera], budget: int, trainings: float = 1) -> int:
        """Several trainings in a row get half as many steps again, to share."""
        work = sum(camera.width * camera.height for camera in cameras) / len(cameras) + _GAUSSIAN_PIXELS * budget
        steps = min(self.steps_per_photo * len(cameras), self.max_work / work, _MAX_STEPS)
        return int(round(max(steps, self.min_steps) * min(trainings, 1.5), -2))


_GAUSSIAN_PIXELS = 2
_MAX_STEPS = 30_000
_CPU = Allowance(500_000, 160_000, 65, 100, 1_300, 2.8e9)
_GPU = Allowance(2_100_000, 2_000_000, 100, 250, 5_000, 2e11)


def allowance(device: torch.device) -> Allowance:
    return _CPU if device.type == "cpu" else _GPU
