"""Gaussians as a nerfstudio model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components import renderers
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor
from tyro.conf import Suppress

from ns_splat.host.console import fail, refusing
from ns_splat.host.frame import HostFrame
from ns_splat.host.viewer.panel import MethodPanel
from ns_splat.host.viewer.scene_view import SceneView
from ns_splat.scene import harmonics
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.rendering import render


@dataclass
class SplatModelConfig(ModelConfig):
    _target: type = field(default_factory=lambda: SplatModel)
    sh_degree: Literal[0, 1, 2, 3] = 3
    """The highest degree of spherical harmonics in the result."""
    rasterize_mode: Literal["classic", "antialiased"] | None = None
    """By default that of the input splat, and otherwise classic, which every viewer shows correctly."""
    rim: bool = False
    """Continue surfaces a little past the edges of the photos, where they would otherwise end in black."""
    # The host's options that do nothing here are not offered.
    enable_collider: Suppress[bool] = False
    collider_params: Suppress[None] = None
    loss_coefficients: Suppress[None] = None
    eval_num_rays_per_chunk: Suppress[int] = 0
    prompt: Suppress[str | None] = None


def cropped(gaussians: Gaussians[Tensor], box: OrientedBox | None) -> Gaussians[Tensor]:
    return gaussians if box is None else gaussians[box.within(gaussians.means).reshape(-1)]


class SplatModel(SplatfactoModel):
    """It derives from splatfacto only because the viewer and the exporter test for that class."""

    config: SplatModelConfig
    gaussians: Gaussians[Tensor]

    def populate_modules(self) -> None:
        self.frame: HostFrame = self.kwargs["frame"]
        self.scene_view = SceneView()
        self.panel: Any = MethodPanel()
        """A method replaces it with its own."""
        self.background_color = torch.zeros(3)
        self.before: Gaussians[Tensor] | None = None
        """What a method that improves a splat was given."""
        self.findings: dict[str, Any] = {}
        """What else a method keeps in its checkpoints, for `ns-eval` and its panel: tensors and plain values."""

    def show(self, splat: Any, before: Gaussians[Tensor] | None, findings: dict[str, Any]) -> None:
        """Takes over a job's scene. The trainer calls this after every step."""
        self.gaussians = splat
        self.before = before
        self.findings = findings

    def drawn(self) -> Gaussians[Tensor] | InstancedScene[Tensor]:
        """What a picture shows. A method's panel may tint or swap the Gaussians."""
        return self.panel.drawn(self.held()) if self.panel.opened else self.held()

    def held(self) -> Gaussians[Tensor] | InstancedScene[Tensor]:
        return self.gaussians

    def overlaid(self, rgb: Tensor, depth: Tensor, camera: Camera) -> Tensor:
        """The picture, with whatever a method's panel lays over it."""
        return self.panel.overlaid(rgb, depth, camera) if self.panel.opened else rgb

    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        if int(camera.camera_type) != CameraType.PERSPECTIVE.value and not self.scene_view.opened:
            fail(f"splats are rendered through perspective cameras, not {CameraType(int(camera.camera_type)).name}")
        return self.outputs_of(self.drawn(), self.frame.from_host(camera), obb_box)

    @torch.no_grad()
    def outputs_of(
        self, gaussians: Gaussians[Tensor] | InstancedScene[Tensor], camera: Camera, box: OrientedBox | None
    ) -> dict[str, Tensor]:
        gaussians = self.scene_view.lightened(gaussians, camera)
        if box is not None:
            gaussians = cropped(gaussians.expanded() if isinstance(gaussians, InstancedScene) else gaussians, box)
        override = renderers.BACKGROUND_COLOR_OVERRIDE
        background = (self.background_color if override is None else override).to(self.device, torch.float32)
        with refusing():
            rendering = render(gaussians, camera, background, with_depth=True)
        assert rendering.depth is not None
        depth = torch.where(rendering.alpha > 0, rendering.depth, rendering.depth.max())
        return {
            "rgb": self.overlaid(rendering.image.clamp(0, 1), depth, camera),
            "depth": depth[..., None] * self.frame.scale,
            "accumulation": rendering.alpha[..., None],
        }

    def get_outputs(self, camera: Any) -> dict[str, Tensor]:
        if not isinstance(camera, Cameras):
            fail("splats are rendered through cameras, not along single rays")
        return self.get_outputs_for_camera(camera)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        alpha = outputs["accumulation"]
        return torch.cat([(outputs[output_name] / alpha.clamp_min(1e-6)).clamp(max=1), alpha], dim=-1)

    # What the exporter and the viewer read, in splatfacto's layout.

    @property
    def means(self) -> Tensor:
        return self.gaussians.means

    @property
    def scales(self) -> Tensor:
        return self.gaussians.log_scales

    @property
    def quats(self) -> Tensor:
        return self.gaussians.wxyz

    @property
    def opacities(self) -> Tensor:
        return self.gaussians.logit_opacities[:, None]

    @property
    def features_dc(self) -> Tensor:
        return self.gaussians.sh[:, :, 0]

    @property
    def features_rest(self) -> Tensor:
        return self.gaussians.sh[:, :, 1:].mT

    @property
    def shs_0(self) -> Tensor:
        return self.features_dc

    @property
    def colors(self) -> Tensor:
        return harmonics.colours(self.features_dc)
