"""Measuring how fast splats render. Every frame rate that a report or a command states comes from here."""

from __future__ import annotations

import logging
import resource
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ns_splat.progress import working
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.rendering import render
from ns_splat.scene.viewing import evenly_spaced

logger = logging.getLogger(__name__)

Splat = Gaussians[Tensor] | InstancedScene[Tensor]

_CAMERAS = 6
_REPEATS = 5
# Threads that share a core with other work are preempted hundreds of times a second, and otherwise a few times.
_PREEMPTIONS_PER_SECOND = 50
_STRAY_PREEMPTIONS = 10
_RUNNING = 0.8  # Left alone, at least one thread runs all of the time.


@working("Measuring the frame rate")
@torch.no_grad()
def frame_rates(splats: Mapping[str, Splat], cameras: Sequence[Camera]) -> dict[str, float]:
    """Each splat's frames a second, for rendering alone. Only the rates of one call may be compared.

    On a CPU that other work is using, wall time would measure the scheduler. There the rates are those of one thread,
    by the time that it ran, and a notice says so.
    """
    cameras = evenly_spaced(cameras, _CAMERAS)
    before = _usage()
    rates = _median_rates(splats, cameras, time.perf_counter)
    wall, running, preemptions = _usage() - before
    busy = running < _RUNNING * wall or preemptions > _STRAY_PREEMPTIONS + _PREEMPTIONS_PER_SECOND * running
    if not busy or any(_device(splat).type != "cpu" for splat in splats.values()):
        return rates

    logger.info("Other work was using the processor, so the frame rates are those of one core alone.")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return _median_rates(splats, cameras, time.thread_time)
    finally:
        torch.set_num_threads(threads)


def _median_rates(
    splats: Mapping[str, Splat], cameras: Sequence[Camera], clock: Callable[[], float]
) -> dict[str, float]:
    """After a round that warms up, the splats take turns at each view. A view's time is the median of its repeats."""
    rounds = [
        [[_seconds(splat, camera, clock) for splat in splats.values()] for camera in cameras]
        for _ in range(1 + _REPEATS)
    ]
    seconds = np.median(rounds[1:], axis=0).mean(axis=0)
    return dict(zip(splats, (1 / seconds.clip(min=1e-6)).tolist(), strict=True))


def _seconds(splat: Splat, camera: Camera, clock: Callable[[], float]) -> float:
    wait = torch.get_device_module(_device(splat)).synchronize
    wait()
    started = clock()
    render(splat, camera)
    wait()
    return clock() - started


def _usage() -> np.ndarray:
    """The wall time, the time that this process's threads have run, and how often they were preempted."""
    return np.array([time.perf_counter(), time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw])


def _device(splat: Splat) -> torch.device:
    return (splat.background if isinstance(splat, InstancedScene) else splat).means.device
