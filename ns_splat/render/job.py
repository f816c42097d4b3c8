"""From the options of `ns-splat render` to its file."""

from __future__ import annotations

import logging
import math
from pathlib import Path

import numpy as np
import torch

from ns_splat.commands import direction_of
from ns_splat.errors import InputError
from ns_splat.files.inputs import check_not_read, geodetic_origin_of
from ns_splat.files.outputs import check_replaceable, check_writable, say_replaced
from ns_splat.files.posed_scene import PosedScene, read_posed_scene
from ns_splat.files.splats import sog_index
from ns_splat.progress import track
from ns_splat.render import encoding, orthophoto
from ns_splat.render.options import RenderOptions
from ns_splat.render.path_file import read_camera_path
from ns_splat.render.paths import Flight, turntable
from ns_splat.scene.camera import Camera
from ns_splat.scene.overview import Viewpoint
from ns_splat.scene.rendering import as_bytes, render
from shared_cuda import KernelError, choose_device

logger = logging.getLogger(__name__)

_SIZE = (1280, 720)
_ORTHO_SIDE = 2048
_LARGEST_SIDE = 8192
_FPS = 30.0
_TURN_SECONDS = 8.0
_STEADYING = 0.3  # seconds that a flight along photos is averaged over
_FLAGS = {
    "a picture": {"photo", "turn"},
    "a picture from a camera path": {"path"},
    "an orthophoto": {"below"},
    "a turntable": {"photo", "turn", "path", "seconds", "fps"},
    "a flight": {"path", "seconds", "fps"},
}
"""The flags that only some kinds of output take."""


@torch.no_grad()
def render_to_file(options: RenderOptions) -> None:
    """Raises InputError, and then leaves any earlier file as it was."""
    kind = _checked_kind(options)
    try:
        device = choose_device(options.device)
    except KernelError as error:
        raise InputError(str(error)) from error
    posed = read_posed_scene(options.input, direction_of(options.up) if options.up else None, options.spz)
    _check_output(options, posed)
    with say_replaced(options.output):
        if kind == "an orthophoto":
            said = _write_orthophoto(options, posed, device)
        else:
            said = _write_views(options, posed, device, kind)
    logger.info(f"{options.output}: {said}")


def _checked_kind(options: RenderOptions) -> str:
    """Which of `_FLAGS` the options ask for. One that would be ignored, or is out of range, is refused."""
    suffix = options.output.suffix.lower()
    if suffix in encoding.PICTURES:
        from_file = options.path not in (None, "turntable", "photos")
        kind = "an orthophoto" if options.ortho else "a picture from a camera path" if from_file else "a picture"
    elif suffix in encoding.VIDEOS and not options.ortho:
        kind = "a turntable" if options.path in (None, "turntable") else "a flight"
    else:
        suffixes = encoding.PICTURES if options.ortho else (*encoding.PICTURES, *encoding.VIDEOS)
        raise InputError(f"{options.output}: its name must end in one of {', '.join(suffixes)}")
    for flag in sorted(set.union(*_FLAGS.values()) - _FLAGS[kind]):
        if getattr(options, flag) is not None:
            raise InputError(f"--{flag} has no meaning for {kind}")
    for flag, most in {"seconds": 3600, "fps": 240, "below": 1}.items():
        if (value := getattr(options, flag)) is not None and not 0 < value <= most:
            raise InputError(f"--{flag} must be above 0 and at most {most}, not {value:g}")
    if not math.isfinite(options.turn or 0):
        raise InputError("--turn must be a finite number of degrees")
    if not all(0 <= value <= 255 for value in options.background or ()):
        raise InputError("--background takes three numbers from 0 to 255")
    _check_size(options.size or _SIZE)
    return kind


def _check_size(size: tuple[int, int]) -> None:
    if not all(2 <= side <= _LARGEST_SIDE for side in size):
        raise InputError(f"a size must be from 2 to {_LARGEST_SIDE} pixels a side, not {size[0]} by {size[1]}")


def _check_output(options: RenderOptions, posed: PosedScene) -> None:
    output = options.output
    check_writable(output)
    check_replaceable(output)
    for source in (options.input, *_textures_of(options.input), *(shot.path for shot in posed.shots)):
        check_not_read(output, source)


def _textures_of(splat: Path) -> list[Path]:
    """The pictures in which a SOG folder holds its Gaussians. A streamed one has a sub-folder for each part."""
    if (index := sog_index(splat)) is None:
        return []
    return list(index.parent.glob("*.webp" if index.name == "meta.json" else "*/*.webp"))


def _write_views(options: RenderOptions, posed: PosedScene, device: torch.device, kind: str) -> str:
    scene = posed.scene.to(device)
    background = torch.tensor(options.background or (0, 0, 0), device=device) / 255

    def drawn(camera: Camera) -> np.ndarray:
        return as_bytes(render(scene, camera, background).image)

    if options.output.suffix.lower() in encoding.PICTURES:
        camera = (
            _video_cameras(options, posed)[0][0]
            if options.path
            else _start(options, posed).camera(*options.size or _SIZE)
        )
        encoding.write_picture(options.output, drawn(camera))
        return f"a picture of {camera.width} by {camera.height} pixels"
    cameras, fps = _video_cameras(options, posed)
    size = (cameras[0].width // 2 * 2, cameras[0].height // 2 * 2)  # Video codecs take only even sizes.
    frames = (drawn(camera.resized(*size)) for camera in track(cameras, "Rendering frames"))
    encoding.write_video(options.output, frames, size, fps)
    return f"{kind} of {len(cameras) / fps:.1f} s, {size[0]} by {size[1]} pixels"


def _start(options: RenderOptions, posed: PosedScene) -> Viewpoint:
    if options.photo is None:
        view = posed.first_view()
    elif options.photo in (views := _photo_views(options, posed)):
        view = views[options.photo]
    else:
        raise InputError(f"{options.input}: it has no photo {options.photo}; its first is {next(iter(views))}")
    return view.orbited(math.radians(options.turn or 0))


def _photo_views(options: RenderOptions, posed: PosedScene) -> dict[str, Viewpoint]:
    if not posed.shots:
        raise InputError(f"{options.input}: it brings no photos; draw a path in the Render tab of `ns-splat view`")
    return posed.photo_views()


def _video_cameras(options: RenderOptions, posed: PosedScene) -> tuple[list[Camera], float]:
    """One camera a frame, and the frames a second."""
    fps = options.fps or _FPS

    def frames(seconds: float) -> int:
        return max(1, round((options.seconds or seconds) * fps))

    if options.path in (None, "turntable"):
        views = turntable(posed.gaussians, _start(options, posed), frames(_TURN_SECONDS))
    elif options.path == "photos":
        flight = Flight(list(_photo_views(options, posed).values()))
        if not flight.moves:
            raise InputError(f"{options.input}: its photos all have one view, so there is no way to fly")
        views = flight.views(frames(flight.seconds), steadied=round(_STEADYING * fps))
    else:
        if options.seconds or options.fps:
            raise InputError("a camera path's file holds its own frames, so --seconds and --fps have no meaning")
        cameras, seconds = read_camera_path(Path(str(options.path)), options.size)
        _check_size((cameras[0].width, cameras[0].height))
        return cameras, len(cameras) / seconds
    return [view.camera(*options.size or _SIZE) for view in views], fps


def _write_orthophoto(options: RenderOptions, posed: PosedScene, device: torch.device) -> str:
    gaussians = posed.gaussians.to(device)
    place = geodetic_origin_of(options.input)
    georeferenced = (place is not None or orthophoto.has_survey_coordinates(gaussians)) and options.up in (None, "z")
    axes = orthophoto.EAST_NORTH_UP if georeferenced else orthophoto.axes_along_subject(gaussians, posed.up)
    photo = orthophoto.orthophoto(gaussians, axes, max(options.size or [_ORTHO_SIDE]), options.below)
    alpha = photo.alpha[..., None]
    if options.background is None and options.output.suffix.lower() in encoding.TRANSPARENT:
        pixels = torch.cat([photo.rgb / alpha.clamp_min(1e-6), alpha], dim=2)
    else:
        pixels = photo.rgb + (1 - alpha) * alpha.new_tensor(options.background or (0, 0, 0)) / 255
    encoding.write_picture(options.output, as_bytes(pixels))

    # Those of an earlier picture of this name would put this one in a wrong place.
    world_file, system_file = orthophoto.sidecars(options.output)
    world_file.unlink(missing_ok=True)
    system_file.unlink(missing_ok=True)
    said = f"an orthophoto of {alpha.shape[1]} by {alpha.shape[0]} pixels, each {photo.pixel_size:.4g} units wide"
    if not georeferenced:
        return said
    orthophoto.write_world_file(world_file, photo)
    if place is not None:
        orthophoto.write_coordinate_system(system_file, *place[:2])
    return f"{said}, with north at the top and the world file {world_file}"
