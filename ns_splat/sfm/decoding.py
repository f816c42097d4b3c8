"""Decodes a video, and of a long one only so much as the choice of frames needs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ns_splat.errors import InputError
from ns_splat.files.refusal import blaming
from ns_splat.progress import track
from ns_splat.sfm.options import VideoOptions

_CONTAINERS = "mov,matroska,avi,mpegts,mpeg"  # Not FFmpeg's playlists, which would open other files and addresses.


@contextmanager
def opened(video: Path) -> Iterator[Any]:
    """PyAV's stream of the video's pictures. An error of FFmpeg's in the block becomes an InputError."""
    import av

    with blaming(video, av.FFmpegError), av.open(str(video), options={"format_whitelist": _CONTAINERS}) as container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise InputError(f"{video}: it holds no video")
        stream.thread_type = "AUTO"
        yield stream


def decoded_frames(video: Path, options: VideoOptions) -> Iterator[Any]:
    """PyAV's frames, in order. Beyond `max_decoded` pixels, there are gaps between them."""
    with opened(video) as stream:
        is_key = np.array([packet.is_keyframe for packet in _packets(stream)], bool)
        is_long = len(is_key) * stream.width * stream.height > options.max_decoded
    wanted = wanted_packets(is_key, len(is_key) // options.max_frames) if is_long else np.ones_like(is_key)
    with opened(video) as stream:
        codec = stream.codec_context
        codec.skip_frame = "NONREF" if is_long else "DEFAULT"
        restart = None  # The time of the key frame that follows the last gap.
        for index, packet in enumerate(track(_packets(stream), "Choosing frames", len(wanted))):
            if not wanted[index]:
                continue
            if index and not wanted[index - 1]:
                yield from stream.decode(None)
                codec.flush_buffers()
                restart = packet.pts
            # A frame that is stored after that key frame but shown before it depends on some in the gap.
            if restart is None or packet.pts is None or packet.pts >= restart:
                yield from stream.decode(packet)
        yield from stream.decode(None)


def wanted_packets(is_key: NDArray[np.bool_], gap: int) -> NDArray[np.bool_]:
    """The fewest packets to decode, such that at most `gap` in a row are skipped.

    Decoding can start only at a key frame, so it is the packets just before one that are skipped.
    """
    wanted = np.ones_like(is_key)
    keys = np.flatnonzero(is_key)
    start = int(keys[0]) if len(keys) else len(is_key)
    while (following := int(np.searchsorted(keys, start, "right"))) < len(keys):
        farthest = int(np.searchsorted(keys, start + gap + 1, "right")) - 1
        key = int(keys[max(following, farthest)])
        wanted[max(start + 1, key - gap) : key] = False
        start = key
    return wanted


def _packets(stream: Any) -> Iterator[Any]:
    return (packet for packet in stream.container.demux(stream) if packet.size)
