"""Works every control of a run's viewer, without a browser, and renders a frame after each."""

import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch

from tests.host.conftest import free_port

_HOSTS_CONTROLS = ("Enable", "Output type")  # The crop box, and depth and accumulation.


def work_the_controls(run):
    """Returns the labels of the controls that were worked."""
    from nerfstudio.utils import writer
    from nerfstudio.utils.eval_utils import eval_setup
    from nerfstudio.viewer.viewer import Viewer

    config, pipeline, _, _ = eval_setup(run / "config.yml")
    config.viewer.websocket_port = free_port()
    config.logging.local_writer.enable = False
    writer.setup_local_writer(config.logging, max_iter=1)
    viewer = Viewer(config.viewer, run / "log.txt", run, pipeline, train_lock=threading.Lock())
    try:
        viewer.init_scene(pipeline.datamanager.train_dataset, "completed")
        viewer.control_panel._max_res.value = 64
        page = _Page(viewer)
        page.render()
        handles = list(viewer.viser_server.gui._gui_input_handle_from_id.values())
        ours = [each for each in handles if any(call.__module__.startswith("ns_") for call in each._impl.update_cb)]
        controls = ours + [each for each in handles if each._impl.label in _HOSTS_CONTROLS]
        for control in controls:
            page.work(control)
        return [control._impl.label for control in controls]
    finally:
        viewer.viser_server.stop()


class _Page:
    def __init__(self, viewer):
        from nerfstudio.viewer.render_state_machine import RenderStateMachine
        from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO

        self.viewer = viewer
        self.client = mock.MagicMock(client_id=0)
        self.machine = RenderStateMachine(viewer, VISER_NERFSTUDIO_SCALE_RATIO, self.client)
        self.machine.state = "high"
        view = viewer.pipeline.model.scene_view
        self.camera = view.opening.camera(64, 64).transformed(view.viser_from_world)
        eye, pivot = view.viser_from_world.apply([view.opening.eye, view.opening.pivot])
        self.client.camera = SimpleNamespace(position=eye, look_at=pivot, up_direction=view.up, fov=1.0, aspect=1.0)
        self.scale = VISER_NERFSTUDIO_SCALE_RATIO

    def render(self):
        from nerfstudio.cameras.cameras import CameraType
        from nerfstudio.viewer.utils import CameraState

        axes = self.camera.camera_from_world.rotation.T * [1, -1, -1]
        pose = torch.tensor(np.column_stack([axes, self.camera.centre / self.scale]), dtype=torch.float32)
        outputs = self.machine._render_img(CameraState(1.0, 1.0, pose, CameraType.PERSPECTIVE))
        self.machine._send_output_to_viewer(outputs)

    def work(self, control):
        """Presses a button, ticks a box and leaves it so, or tries each option of a list."""
        values = [True] if isinstance(control.value, bool) else getattr(control, "options", [control.value])
        for value in values:
            control._impl.value = value
            for call in control._impl.update_cb:
                call(SimpleNamespace(client=self.client, client_id=0, target=control))
            self._click_if_asked()
            self.render()

    def _click_if_asked(self):
        """In the middle of the view."""
        scene = self.viewer.viser_server.scene
        ray = {
            "ray_origin": tuple(self.camera.centre),
            "ray_direction": tuple(self.camera.camera_from_world.rotation[2]),
        }
        for _ in range(2):
            if scene._scene_pointer_cb is not None:
                scene._scene_pointer_cb(SimpleNamespace(event_type="click", screen_pos=[(0.5, 0.5)], **ray))
