"""Measuring how fast splats render. Every frame rate that a report or a command states comes from here."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ns_splat.progress import working
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.rendering import render
from ns_splat.scene.viewing import evenly_spaced

Splat = Gaussians[Tensor] | InstancedScene[Tensor]

_CAMERAS = 8
_REPEATS = 7


@working("Measuring the frame rate")
@torch.no_grad()
def frame_rates(splats: Mapping[str, Splat], cameras: Sequence[Camera]) -> dict[str, float]:
    """Each splat's frames a second, for rendering alone. Only the rates of one call may be compared.

    After a round that warms up, the splats take turns at each view, so that other work on the machine slows all of
    them alike. A view's time is the median of its repeats.
    """
    cameras = evenly_spaced(cameras, _CAMERAS)
    rounds = [
        [[_seconds(splat, camera) for splat in splats.values()] for camera in cameras] for _ in range(1 + _REPEATS)
    ]
    seconds = np.median(rounds[1:], axis=0).mean(axis=0)
    return dict(zip(splats, (1 / seconds).tolist(), strict=True))


def _seconds(splat: Splat, camera: Camera) -> float:
    plain = splat.background if isinstance(splat, InstancedScene) else splat
    wait = torch.get_device_module(plain.means.device).synchronize
    wait()
    started = time.perf_counter()
    render(splat, camera)
    wait()
    return time.perf_counter() - started
