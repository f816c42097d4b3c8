"""Writes pictures with Pillow, and videos with the encoders that come inside PyAV."""

from __future__ import annotations

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np

from ns_splat.files.atomic import replacing
from ns_splat.files.refusal import blaming

PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff")
TRANSPARENT = (".png", ".webp", ".tif", ".tiff")
_H264 = ("libx264", {"crf": "20", "preset": "veryfast"})
VIDEOS = {".mp4": _H264, ".mov": _H264, ".webm": ("libvpx-vp9", {"crf": "30", "b": "0", "cpu-used": "5"})}
_BT709 = 1  # FFmpeg's number for these primaries and this matrix
_SRGB_CURVE = 13


def write_picture(path: Path, pixels: np.ndarray) -> None:
    """From RGB or RGBA bytes, whole or not at all."""
    from PIL import Image

    options = {"compression": "tiff_adobe_deflate"} if path.suffix.lower().startswith(".tif") else {"quality": 92}
    with blaming(path), replacing(path) as temporary:
        Image.fromarray(pixels).save(temporary, **options)


def write_video(path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], fps: float) -> None:
    """From RGB bytes of an even width and height, whole or not at all. Browsers and phones play the result."""
    import av

    codec, options = VIDEOS[path.suffix.lower()]
    streamable = {"movflags": "faststart"} if codec == "libx264" else {}
    with (
        blaming(path, av.FFmpegError),
        replacing(path) as temporary,
        av.open(str(temporary), "w", options=streamable) as container,
    ):
        stream = container.add_stream(codec, Fraction(fps).limit_denominator(1001), options)
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = size
        stream.pix_fmt = "yuv420p"
        # Without these tags, players guess the colours' meaning from the video's size.
        stream.codec_context.colorspace = _BT709
        stream.codec_context.color_primaries = _BT709
        stream.codec_context.color_trc = _SRGB_CURVE
        for rgb in frames:
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format="yuv420p", dst_colorspace="ITU709")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
