"""Camera paths in nerfstudio's JSON layout: one pose a frame, with OpenGL axes. Ours are in the splat's world."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.refusal import blaming, parsing
from ns_splat.scene.camera import OPENCV_FROM_OPENGL, Camera
from ns_splat.scene.similarity import Similarity

_FLIP = Similarity(OPENCV_FROM_OPENGL)


def write_camera_path(path: Path, cameras: Sequence[Camera], fps: int) -> None:
    """The cameras must have one size."""
    frames = [
        {
            "camera_to_world": (camera.camera_from_world.inverse() @ _FLIP).matrix.ravel().tolist(),
            "fov": math.degrees(2 * math.atan(camera.height / 2 / camera.fy)),
            "aspect": camera.width / camera.height,
        }
        for camera in cameras
    ]
    size = {"render_width": cameras[0].width, "render_height": cameras[0].height}
    content = {"camera_type": "perspective", **size, "fps": fps, "seconds": len(cameras) / fps, "camera_path": frames}
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content))


def read_camera_path(path: Path, size: tuple[int, int] | None = None) -> tuple[list[Camera], float]:
    """The frames' cameras, at `size` or else at the file's own, and the seconds that they last."""
    with blaming(path, InputError), parsing("the camera path"):
        content = json.loads(path.read_bytes())
        if content.get("camera_type", "perspective") != "perspective":
            raise InputError("only perspective cameras can be rendered")
        width, height = size or (int(content["render_width"]), int(content["render_height"]))
        cameras = []
        for frame in content["camera_path"]:
            if not 0 < frame["fov"] < 180:
                raise InputError("a field of view must be between 0 and 180 degrees")
            pose = (Similarity.from_matrix(np.reshape(frame["camera_to_world"], (4, 4))) @ _FLIP).inverse()
            focal = height / 2 / math.tan(math.radians(frame["fov"]) / 2)
            cameras.append(Camera(pose, focal, focal, width / 2, height / 2, width, height))
        if not cameras or not 0 < content["seconds"] < math.inf:
            raise InputError("the camera path is empty")
        return cameras, float(content["seconds"])
