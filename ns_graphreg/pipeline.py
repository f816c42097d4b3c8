"""A merge as `ns-eval` and the viewer open it. Runs store these classes' import paths, so they must not move."""

from __future__ import annotations

from dataclasses import dataclass, field

from ns_splat.host.model import SplatModel, SplatModelConfig
from ns_splat.host.pipeline import SplatPipeline, SplatPipelineConfig


@dataclass
class GraphRegModelConfig(SplatModelConfig):
    _target: type = field(default_factory=lambda: GraphRegModel)


class GraphRegModel(SplatModel):
    """`before` is the plain union."""

    def populate_modules(self) -> None:
        from ns_graphreg.plugin.panel import Panel

        super().populate_modules()
        self.panel = Panel()


@dataclass
class GraphRegPipelineConfig(SplatPipelineConfig):
    _target: type = field(default_factory=lambda: GraphRegPipeline)
    model: GraphRegModelConfig = field(default_factory=GraphRegModelConfig)


class GraphRegPipeline(SplatPipeline):
    def own_figures(self) -> dict[str, float]:
        from ns_graphreg.results import psnr_by_source

        model = self.model
        by_source = psnr_by_source(model.gaussians, model.before, model.findings, self.scored_photos()).items()
        figures = {f"source_{number}_{name}_psnr": psnr for number, row in by_source for name, psnr in row.items()}
        return {"union_gaussians": len(model.before), **figures}
