"""The camera's way through a video: a turntable, or a flight through given views."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.overview import Probe, Viewpoint, direction, level_axes

logger = logging.getLogger(__name__)

_PROBES = 120  # views in a full turn
_CLEAR = 0.7  # A turntable turns back before a view that has less than this share of the first one's detail.
_PACE = 0.5  # of a flight, in viewing distances or radians a second
_SECONDS = (3.0, 60.0)  # The range of a flight's length, unless the user names one.


def turntable(gaussians: Gaussians[Tensor], start: Viewpoint, frames: int) -> list[Viewpoint]:
    """One turn around the pivot. Where that would pass behind a wall, a swing to both sides as far as is clear."""
    probe = Probe(gaussians)
    step = 2 * np.pi / _PROBES
    least = _CLEAR * probe.detail(start)
    phases = np.linspace(0, 2 * np.pi, frames, endpoint=False)

    def clear_angle(way: int) -> float:
        blocked = (index for index in range(1, _PROBES) if probe.detail(start.orbited(way * step * index)) < least)
        return step * (next(blocked, np.inf) - 0.9)

    if probe.isolation(start) > 0.5 or (left := clear_angle(1)) == np.inf:
        return [start.orbited(angle) for angle in phases]
    right = clear_angle(-1)
    logger.info(
        f"A full turn would pass through the scene, so the camera swings by {np.degrees(left + right):.0f} degrees."
        " A flight (--path) may show it better."
    )
    middle = (left - right) / 2
    reach = (left + right) / 2
    return [start.orbited(angle) for angle in middle + reach * np.sin(phases - np.arcsin(middle / reach))]


class Flight:
    """A smooth, upright way through views in their order, at an even pace."""

    def __init__(self, views: Sequence[Viewpoint]) -> None:
        self._first = views[0]
        self._unit = float(np.median([view.distance for view in views]))
        up = self._first.up
        ahead = np.stack([view.offset / view.distance for view in views])
        x, y = level_axes(up) @ ahead.T
        eyes = np.stack([view.eye - self._first.eye for view in views]) / self._unit
        angles = [np.unwrap(np.arctan2(y, x)), np.arcsin((ahead @ up).clip(-1, 1)), [view.fov for view in views]]
        keys = np.column_stack([eyes, *angles])
        along = np.concatenate([[0], np.linalg.norm(np.diff(keys, axis=0), axis=1).cumsum()])
        self._along, distinct = np.unique(along.round(6), return_index=True)
        self._keys = keys[distinct]

    @property
    def moves(self) -> bool:
        """Whether it has two views that differ."""
        return len(self._keys) > 1

    @property
    def seconds(self) -> float:
        """How long it takes at a comfortable pace."""
        return float(np.clip(self._along[-1] / _PACE, *_SECONDS))

    def views(self, frames: int, steadied: int = 0) -> list[Viewpoint]:
        """With `steadied`, each frame is averaged with about that many on both sides, against a hand's shake."""
        # Unlike a cubic spline, this one never overshoots its keys, and so stays out of the walls beside them.
        from scipy.interpolate import PchipInterpolator
        from scipy.ndimage import gaussian_filter1d

        rows = PchipInterpolator(self._along, self._keys)(np.linspace(0, self._along[-1], frames))
        if steadied:
            rows = gaussian_filter1d(rows, steadied, axis=0, mode="nearest")
        up = self._first.up
        eyes = self._first.eye + self._unit * rows[:, :3]
        return [
            Viewpoint(eye, eye + self._unit * direction(up, heading, elevation), up, fov)
            for eye, (heading, elevation, fov) in zip(eyes, rows[:, 3:], strict=True)
        ]
