"""`ns-splat view`: nerfstudio's viewer on a splat that belongs to no run."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from nerfstudio.configs.base_config import LoggingConfig, ViewerConfig
from nerfstudio.utils import writer
from nerfstudio.viewer.viewer import Viewer

from ns_splat.files.captures import Shot
from ns_splat.host.console import say
from ns_splat.host.frame import HostFrame
from ns_splat.host.pipeline import SplatPipelineConfig
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.viewing import viewing_distance


def show(
    splat: Gaussians[np.ndarray], up: np.ndarray | None, host: str, port: int | None, shots: Sequence[Shot] = ()
) -> None:
    """Serves the viewer until the process is interrupted. By default, up is that of the shots, or else a guess."""
    say(opened(splat, up, host, port, shots).viewer_info[0])
    threading.Event().wait()


def opened(
    splat: Gaussians[np.ndarray], up: np.ndarray | None, host: str, port: int | None, shots: Sequence[Shot] = ()
) -> Viewer:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    gaussians = splat.to(device)
    distance = viewing_distance(splat, [shot.camera for shot in shots]) if shots else bounding_sphere(splat.means)[1]
    config = SplatPipelineConfig()
    config.datamanager.dataparser.frame = HostFrame.around(gaussians.origin, distance)
    pipeline = config.setup(device=device)
    pipeline.model.gaussians = gaussians
    pipeline.model.scene_view.shots, pipeline.model.scene_view.up = shots, up
    settings = ViewerConfig(websocket_host=host, websocket_port=port)
    here = Path.cwd()
    writer.setup_local_writer(LoggingConfig(), max_iter=0)  # The viewer keeps its frame times there.
    viewer = Viewer(settings, here / settings.relative_log_filename, here, pipeline, train_lock=threading.Lock())
    return viewer
