"""The frames of a video that are worth posing: a sharp one each time that the view has moved on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ns_splat.errors import InputError
from ns_splat.files.cache import Arrays, cached
from ns_splat.files.captures import pictures
from ns_splat.sfm.decoding import decoded_frames, opened
from ns_splat.sfm.options import VideoOptions
from ns_splat.sfm.photos import PlainPhoto
from ns_splat.sfm.tone_mapping import HDR_TRANSFERS, tone_mapped
from ns_splat.vision.loading import fingerprint

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".3gp")
_TRACKED_SIDE = 480  # pixels
_CORNERS = 150


def extract_frames(video: Path, capture: Path, options: VideoOptions) -> list[PlainPhoto]:
    """Writes the chosen frames to the capture's `images`, as upright JPEGs that are named by their time."""
    files = cached("video-frames", [fingerprint(str(video)), options], lambda: _encoded_frames(video, options))
    (capture / "images").mkdir(parents=True)
    photos = []
    for name, content in files.items():
        content.tofile(capture / "images" / name)
        photos.append(PlainPhoto(name, *pictures.stored_size(capture / "images" / name), lens="video"))
    return photos


def _encoded_frames(video: Path, options: VideoOptions) -> Arrays:
    import cv2

    kept: list[tuple[str, np.ndarray]] = []
    stride = 1
    with opened(video) as stream:
        for index, frame in enumerate(keyframes(decoded_frames(video, options), options.motion)):
            if index % stride:
                continue
            rgb = _upright_rgb(frame, float(stream.sample_aspect_ratio or 1), options.max_side)
            content = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
            kept.append((f"{index:05d}_{frame.time or 0:.2f}s.jpg", content))
            if len(kept) > options.max_frames:
                kept = kept[::2]
                stride *= 2
    if not kept:
        raise InputError(f"{video}: none of its frames can be decoded")
    return dict(kept)


def keyframes(frames: Iterable[Any], motion: float) -> Iterator[Any]:
    """Cuts PyAV's frames into stretches in which the view moves by `motion`, and yields the sharpest of each.

    Corners are tracked from the start of a stretch, so that a shaking hand adds up to nothing. Only the second half
    of a stretch competes, which keeps the chosen frames apart.
    """
    import cv2

    previous = best = None
    best_sharpness = -1.0
    start = now = np.empty((0, 1, 2), np.float32)
    for frame in frames:
        shrink = _TRACKED_SIDE / max(frame.width, frame.height)
        size = round(frame.width * shrink), round(frame.height * shrink)
        grey = frame.reformat(*size, "gray", interpolation="AREA").to_ndarray()
        progress = math.inf
        if previous is not None and previous.shape == grey.shape and len(now):
            now, found, _ = cv2.calcOpticalFlowPyrLK(previous, grey, now, None, maxLevel=4)  # type: ignore[call-overload]
            now[found[:, 0] == 0] = math.nan
            distances = np.nan_to_num(np.linalg.norm(now - start, axis=2), nan=_TRACKED_SIDE)
            # Not the median: in an orbit, the subject stays where it is and only the rest moves.
            progress = float(np.quantile(distances, 0.7)) / (motion * _TRACKED_SIDE)
            now = np.nan_to_num(now, nan=-_TRACKED_SIDE)
        previous = grey
        sharpness = float(cv2.Laplacian(grey, cv2.CV_32F).var())
        if progress >= 0.5 and sharpness > best_sharpness:
            best = frame
            best_sharpness = sharpness
        if progress >= 1:
            corners = cv2.goodFeaturesToTrack(grey, _CORNERS, 0.01, 12)
            if corners is not None or len(start):  # A run of blank frames gives nothing.
                yield best
            start = now = np.empty((0, 1, 2), np.float32) if corners is None else np.asarray(corners, np.float32)
            best = None
            best_sharpness = -1.0
    if best is not None:
        yield best


def _upright_rgb(frame: Any, pixel_aspect: float, max_side: int) -> NDArray[np.uint8]:
    width = frame.width * pixel_aspect
    shrink = min(1.0, max_side / max(width, frame.height))
    size = round(width * shrink), round(frame.height * shrink)
    is_hdr = frame.color_trc in HDR_TRANSFERS
    rgb = frame.reformat(*size, "rgb48le" if is_hdr else "rgb24", interpolation="AREA").to_ndarray()
    if is_hdr:
        rgb = tone_mapped(rgb, frame.color_trc)
    return np.rot90(rgb, round(frame.rotation / 90))
