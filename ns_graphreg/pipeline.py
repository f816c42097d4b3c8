"""A merge as `ns-eval` and the viewer open it. Runs store these classes' import paths, so they must not move."""

from __future__ import annotations

from dataclasses import dataclass, field

from ns_splat.host.model import SplatModel, SplatModelConfig
from ns_splat.host.pipeline import SplatPipeline, SplatPipelineConfig
from ns_splat.training import scoring


@dataclass
class GraphRegModelConfig(SplatModelConfig):
    _target: type = field(default_factory=lambda: GraphRegModel)


class GraphRegModel(SplatModel):
    """`before` is the plain union."""

    def populate_modules(self) -> None:
        from ns_graphreg.panel import Panel

        super().populate_modules()
        self.panel = Panel()


@dataclass
class GraphRegPipelineConfig(SplatPipelineConfig):
    _target: type = field(default_factory=lambda: GraphRegPipeline)
    model: GraphRegModelConfig = field(default_factory=GraphRegModelConfig)


class GraphRegPipeline(SplatPipeline):
    def psnr_by_source(self) -> dict[int, dict[str, float]]:
        """On each input's held-out views: the merge, the union and, where those are photos, the input alone."""
        from ns_graphreg.findings import sources_in

        model, figures = self.model, {}
        for number, source in sources_in(model.before, model.findings):
            photos = [photo for photo in self.datamanager.held_out_photos if photo.name.startswith(f"{number}-")]
            splats = {"merged": model.gaussians, "union": model.before}
            if model.findings["inputs"][number - 1]["photos"]:
                splats["alone"] = source
            if photos:
                figures[number] = {name: scoring.psnr(splat, photos) for name, splat in splats.items()}
        return figures

    def own_figures(self) -> dict[str, float]:
        by_source = self.psnr_by_source().items()
        figures = {f"source_{number}_{name}_psnr": psnr for number, row in by_source for name, psnr in row.items()}
        return {"union_gaussians": len(self.model.before), **figures}
