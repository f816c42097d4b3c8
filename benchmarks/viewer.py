"""How smoothly the viewer moves: the host's own frames, drawn and encoded for a 16:9 page while the camera turns.

python benchmarks/viewer.py SPLAT [SPLAT ...]
"""

import math
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.viewer.render_state_machine import RenderStateMachine
from nerfstudio.viewer.utils import CameraState
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO, Viewer

from ns_splat.files.posed_scene import read_posed_scene
from ns_splat.host.viewer import bare
from ns_splat.host.viewer.tuning import keep_sharp

ASPECT, SETTLING, TIMED = 16 / 9, 40, 40


def measure(viewer: Viewer) -> str:
    model = viewer.pipeline.model
    page = SimpleNamespace(camera=SimpleNamespace(aspect=ASPECT), scene=viewer.viser_server.scene)
    machine = RenderStateMachine(viewer, VISER_NERFSTUDIO_SCALE_RATIO, page)
    keep_sharp(machine)
    machine.state = "low_move"
    pose, clocks, heights = model.frame.to_host([model.scene_view.opening.camera(160, 90)]).camera_to_worlds[0], [], []
    for angle in np.linspace(-0.3, 0.3, SETTLING + TIMED):
        cos, sin = math.cos(angle), math.sin(angle)
        turn = torch.tensor([[cos, 0, sin, 0], [0, 1, 0, 0], [-sin, 0, cos, 0], [0, 0, 0, 1]])
        clocks.append((time.perf_counter(), time.process_time()))
        outputs = machine._render_img(CameraState(0.9, ASPECT, pose @ turn, CameraType.PERSPECTIVE))
        machine._send_output_to_viewer(outputs, static_render=False)
        heights.append(len(outputs["rgb"]))
    wall, cpu = np.median(np.diff(clocks, axis=0)[SETTLING:], axis=0)
    size = f"{np.median(heights[SETTLING:]):.0f} rows"
    return f"{len(model.gaussians):,} Gaussians, {size}, {1 / wall:.0f} frames a second ({1000 * cpu:.0f} ms of CPU)"


if __name__ == "__main__":
    for name in sys.argv[1:]:
        opened = bare.opened(read_posed_scene(Path(name)), (), "127.0.0.1", None)
        print(f"{name}: {measure(opened)}")
        opened.viser_server.stop()
