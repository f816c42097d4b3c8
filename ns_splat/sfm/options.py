"""The thresholds of posing. They are part of its cache keys."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class VideoOptions:
    """Which frames of a video become photos."""

    motion: float = 0.05
    """How far the view moves from one photo to the next, as a share of the picture's longer side."""
    max_frames: int = 400
    """Beyond this many, every second one is dropped, which bounds the time and memory of all later stages."""
    max_side: int = 1920
    """Pixels. A video holds little detail beyond this, and no default training uses more."""
    max_decoded: float = 1e10
    """Pixels: 40 s of 4K at 30 frames a second. In a longer video, frames that no other depends on are skipped."""


@dataclass(frozen=True)
class SfmOptions:
    """How photos are matched and mapped."""

    max_side: int = 1280
    """Pixels of the picture in which keypoints are found. Time grows with the area."""
    keypoints: int = 4096
    """For each photo. The time to match two photos grows with its square."""
    following: tuple[int, ...] = (1, 2, 3, 5)
    """Each photo is matched with those that come this many places after it."""
    retrieved: int = 6
    """And with this many others that look most like it, which closes loops."""
    nearby: int = 6
    """And with this many that GPS puts nearest to it."""
    max_disagreement: float = 45.0
    """Degrees between a pair's rotation and that along stronger pairs: half the turn between a building's sides."""
    max_incremental: int = 40
    """Photos. The incremental mapper is the safer with unknown lenses, and the global one far faster for many."""
    min_parallax: float = 1.5
    """Degrees at the median point. Below it the photos were taken from one spot, and depths are noise."""
    min_posed: float = 0.3
    """The share of the photos that must be in some model. With fewer, a splat would show a scrap of the scene."""
    seed: int = 0
