"""The two interfaces that are not a command which ends by itself: Python, and the viewer."""

from __future__ import annotations

import json
import socket
import time
from pathlib import Path
from typing import Any

import tyro


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def shows_a_frame(port: int) -> bool:
    """Whether the viewer there answers a camera with a picture, as it would a browser's."""
    import msgspec
    from websockets.exceptions import WebSocketException
    from websockets.sync.client import connect

    camera: dict[str, Any] = {"type": "ViewerCameraMessage", "fov": 0.9, "aspect": 1.5, "wxyz": [1, 0, 0, 0]}
    camera |= {"position": [0, 0, 0], "look_at": [0, 0, 1], "up_direction": [0, -1, 0]}
    try:
        with (
            socket.create_connection(("127.0.0.1", port)) as plain,
            connect(f"ws://127.0.0.1:{port}", sock=plain, max_size=None) as link,
        ):
            for _ in range(2):  # The first camera only announces the client.
                link.send(msgspec.msgpack.encode(camera))
                time.sleep(0.1)
            while b"BackgroundImageMessage" not in link.recv(timeout=5):
                pass
    except (OSError, WebSocketException):
        return False
    return True


def python(splat: Path, capture: Path, steps: int, report: Path, /) -> None:
    """Reads, renders, reorganises, trains and writes a splat without nerfstudio, and reports each one's seconds."""
    seconds, last = {}, time.perf_counter()

    def lap(stage: str) -> None:
        nonlocal last
        seconds[stage], last = time.perf_counter() - last, time.perf_counter()

    import torch

    from ns_reorg.reorganise import reorganise
    from ns_splat.files.captures import load_photos, read_capture
    from ns_splat.files.splats import read_splat, write_splat
    from ns_splat.training import scoring
    from ns_splat.training.course import Course, Stage
    from ns_splat.training.recipe import Recipe
    from ns_splat.training.targets import Targets

    lap("import")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    gaussians, photos = read_splat(splat).to(device), load_photos(read_capture(capture).shots, 500_000)
    lap("load")
    scoring.psnr(gaussians, photos[:10])
    lap("evaluate")
    gaussians = reorganise(gaussians, len(gaussians))
    lap("reorganise")
    course = Course(gaussians, Targets(photos, device, 0), [Stage("train", Recipe())], steps, len(gaussians))
    course.run()
    lap("train")
    write_splat(course.gaussians, report.with_suffix(".ply"))
    lap("write")
    report.write_text(json.dumps(seconds))


if __name__ == "__main__":
    tyro.cli(python)
