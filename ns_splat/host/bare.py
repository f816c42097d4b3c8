"""`ns-splat view`: nerfstudio's viewer on a splat that belongs to no run."""

from __future__ import annotations

import threading
from pathlib import Path

import numpy as np
import torch
from nerfstudio.configs.base_config import LoggingConfig, ViewerConfig
from nerfstudio.utils import writer
from nerfstudio.viewer.viewer import Viewer

from ns_splat.host.console import refusing, say
from ns_splat.host.frame import HostFrame
from ns_splat.host.pipeline import SplatPipelineConfig
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.overview import overview
from ns_splat.scene.viewing import viewing_distance


def show(splat: Gaussians[np.ndarray], up: np.ndarray, host: str, port: int | None) -> None:
    """Serves the viewer until the process is interrupted."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    gaussians = splat.to(device)
    with refusing():
        camera = overview(gaussians, up)
    config = SplatPipelineConfig()
    config.datamanager.dataparser.frame = HostFrame.around(gaussians.origin, viewing_distance(gaussians, [camera]))
    pipeline = config.setup(device=device)
    pipeline.model.gaussians = gaussians
    pipeline.model.scene_view.opening = camera, up
    settings = ViewerConfig(websocket_host=host, websocket_port=port)
    here = Path.cwd()
    writer.setup_local_writer(LoggingConfig(), max_iter=0)  # The viewer keeps its frame times there.
    viewer = Viewer(settings, here / settings.relative_log_filename, here, pipeline, train_lock=threading.Lock())
    viewer.camera_handles = {}
    viewer.pause_train.visible = viewer.hide_images.visible = False
    say(viewer.viewer_info[0])
    threading.Event().wait()
