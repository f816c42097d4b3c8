"""`ns-splat view`: nerfstudio's viewer on a splat file, or on a run's result without its checkpoint."""

from __future__ import annotations

import copy
import threading
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path

from nerfstudio.configs.base_config import LoggingConfig, ViewerConfig
from nerfstudio.utils import writer
from nerfstudio.viewer.viewer import Viewer

from ns_splat.files.posed_scene import PosedScene
from ns_splat.host.console import say
from ns_splat.host.frame import HostFrame
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.viewing import viewing_distance
from shared_cuda import choose_device


def show(posed: PosedScene, source: Sequence[object], host: str, port: int | None) -> None:
    """Serves the viewer until the process is interrupted."""
    say(opened(posed, source, host, port).viewer_info[0])
    threading.Event().wait()


def opened(posed: PosedScene, source: Sequence[object], host: str, port: int | None) -> Viewer:
    """`source` holds the arguments by which the viewer's commands name the splat. Instances get `instgs`'s panel."""
    device = choose_device()
    scene = posed.scene.to(device)
    (method,) = entry_points(group="nerfstudio.method_configs", name="instgs" if scene.templates else "splat")
    config = copy.deepcopy(method.load().config.pipeline)
    whole = posed.scene.expanded(max_sh_degree=0) if scene.templates else posed.scene.background
    cameras = [shot.camera for shot in posed.shots]
    distance = viewing_distance(whole, cameras) if cameras else bounding_sphere(whole.means)[1]
    config.datamanager.dataparser.frame = HostFrame.around(whole.origin, distance)
    pipeline = config.setup(device=device)
    pipeline.model.show(scene if scene.templates else scene.background, None, {})
    view = pipeline.model.scene_view
    view.shots = posed.shots
    view.source = source
    view.up = posed.given_up
    settings = ViewerConfig(websocket_host=host, websocket_port=port)
    here = Path.cwd()
    writer.setup_local_writer(LoggingConfig(), max_iter=0)  # The viewer keeps its frame times there.
    return Viewer(settings, here / settings.relative_log_filename, here, pipeline, train_lock=threading.Lock())
