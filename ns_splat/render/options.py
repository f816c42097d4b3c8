"""The flags of `ns-splat render`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from ns_splat.commands import Axis, Switch
from ns_splat.files.splats import DEFAULT_SPZ, SpzOptions


@dataclass(frozen=True)
class RenderOptions:
    """What to render, and how."""

    input: Positional[Path]
    """A splat file, a SOG folder or a run."""
    output: Positional[Path]
    """A picture (.png, .jpg, .webp, .tif) or a video (.mp4, .mov, .webm)."""
    size: tuple[int, int] | None = None
    """Width and height in pixels. By default 1280 720. An orthophoto takes the larger as its longer side, or 2048."""
    photo: str | None = None
    """Look from this photo of a run, given by its name. A turntable starts there."""
    turn: float | None = None
    """Orbit by this many degrees first."""
    path: str | None = None
    """A video's way: "turntable" (the default), "photos" to fly along a run's photos, or a camera path's JSON file.
    A picture takes the first frame of such a file."""
    seconds: float | None = None
    """A video's length. By default 8 for a turntable, and for a flight as long as its way needs."""
    fps: float | None = None
    """A video's frames a second. By default 30."""
    ortho: Switch = False
    """Look straight down, without perspective. A georeferenced splat also gets a world file."""
    below: float | None = None
    """With --ortho, keep only this share of the height. 0.6 takes the ceiling off a room."""
    background: tuple[int, int, int] | None = None
    """Red, green and blue, from 0 to 255. By default black, or transparent in an orthophoto whose format allows it."""
    up: Axis | None = None
    """Which way is up. By default that of a run's photos, or else a guess from the splat's shape."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """By default a CUDA GPU if there is one that works."""
    spz: SpzOptions = DEFAULT_SPZ
