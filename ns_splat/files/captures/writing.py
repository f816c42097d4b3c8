"""Photos in memory as a capture, for a run that has to keep the views that it made or moved."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ns_splat.files.atomic import replacing
from ns_splat.files.captures.transforms import HELD_OUT
from ns_splat.progress import working
from ns_splat.scene.blocks import in_threads
from ns_splat.scene.camera import OPENCV_FROM_OPENGL
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity


@working("Writing views")
def write_capture(folder: Path, training: Sequence[Photo], held_out: Sequence[Photo] = ()) -> None:
    """A `transforms.json` that states its own split, with lossless pictures. Names are made safe and distinct."""

    names: dict[Photo, str] = {}
    taken = set[str]()
    aside = set(held_out)
    for photo in (*training, *held_out):
        stem = "/".join("_" if part in ("", ".", "..") else part for part in photo.name.removesuffix(".png").split("/"))
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        names[photo] = f"{stem}.png"

    def save(name: str, pixels: np.ndarray) -> str:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name, compress_level=1)
        return name

    def frame(photo: Photo) -> dict[str, Any]:
        camera = photo.camera
        pixels = photo.rgb
        if photo.alpha is not None:
            straight = np.rint(pixels * (np.float32(255) / np.maximum(photo.alpha, 1))[..., None]).clip(max=255)
            pixels = np.dstack([straight.astype(np.uint8), photo.alpha])
        world_from_opengl = camera.camera_from_world.inverse() @ Similarity(OPENCV_FROM_OPENGL)
        name = names[photo]
        return {
            "file_path": save(f"images/{name}", pixels),
            **({} if photo.mask is None else {"mask_path": save(f"masks/{name}", photo.mask)}),
            "transform_matrix": world_from_opengl.matrix.tolist(),
            **{"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy},
            **{"w": camera.width, "h": camera.height, HELD_OUT: photo in aside},
        }

    frames = list(in_threads(frame, [*training, *held_out]))
    with replacing(folder / "transforms.json") as temporary:
        temporary.write_text(json.dumps({"frames": frames}, indent=1))
