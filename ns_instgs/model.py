"""An instanced scene as a nerfstudio model and pipeline. Runs store these classes' import paths."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ns_instgs.templates.checkpoint import unpacked_template
from ns_splat.host.model import SplatModel, SplatModelConfig
from ns_splat.host.pipeline import SplatPipeline, SplatPipelineConfig
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.levels import held_bytes


@dataclass
class InstgsModelConfig(SplatModelConfig):
    _target: type = field(default_factory=lambda: InstgsModel)


class InstgsModel(SplatModel):
    """A model that holds and draws an instanced `scene`.

    Whoever asks for `gaussians`, as the exporter does, gets an expanded copy.
    """

    def populate_modules(self) -> None:
        from ns_instgs.plugin.panel import Panel

        super().populate_modules()
        self.panel = Panel()

    @property
    def scene(self) -> InstancedScene[Tensor]:
        return self._scene()

    @property
    def gaussians(self) -> Gaussians[Tensor]:
        return self.scene.expanded()

    @gaussians.setter
    def gaussians(self, splat: Any) -> None:
        """Takes plain Gaussians, an instanced scene, or a function that gives one."""
        scene = InstancedScene(splat) if isinstance(splat, Gaussians) else splat
        self._scene = scene if callable(scene) else lambda: scene

    @property
    def means(self) -> Tensor:
        return self.scene.expanded(max_sh_degree=0).means

    def held(self) -> InstancedScene[Tensor]:
        return self.scene

    def __dir__(self) -> list[str]:
        """The viewer reads whatever is listed here, and each property would expand the scene."""
        return [name for name in super().__dir__() if not isinstance(getattr(type(self), name, None), property)]


@dataclass
class InstgsPipelineConfig(SplatPipelineConfig):
    _target: type = field(default_factory=lambda: InstgsPipeline)
    model: InstgsModelConfig = field(default_factory=InstgsModelConfig)


class InstgsPipeline(SplatPipeline):
    """In a checkpoint, `gaussians` is the background alone."""

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        super().load_pipeline(loaded_state, step)
        templates = tuple(map(unpacked_template, loaded_state["templates"]))
        self.model.gaussians = InstancedScene(self.model.scene.background, templates)

    def own_figures(self) -> dict[str, float]:
        scene = self.model.scene
        return {
            "templates": len(scene.templates),
            "instances": sum(len(template.placements) for template in scene.templates),
            "bytes_before": self.model.findings.get("bytes_before", 0),
            "bytes_after": sum(held_bytes(scene, template) for template in scene.templates),
        }
