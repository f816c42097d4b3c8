"""What `ns-eval` and the viewer rebuild from a run of `ground`. Runs store these classes' import paths."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ns_ground.options import FeatureOptions
from ns_splat.files.captures import load_photos
from ns_splat.host.console import say
from ns_splat.host.model import SplatModel, SplatModelConfig
from ns_splat.host.pipeline import SplatPipeline, SplatPipelineConfig
from ns_splat.scene.photo import Photo
from ns_splat.scene.viewing import evenly_spaced

_SCORED_PHOTOS = 48


@dataclass
class GroundModelConfig(SplatModelConfig):
    _target: type = field(default_factory=lambda: GroundModel)


class GroundModel(SplatModel):
    def populate_modules(self) -> None:
        from ns_ground.plugin.panel import Collections

        super().populate_modules()
        self.panel = Collections()

    def show(self, splat: Any, before: Any, findings: dict[str, Any]) -> None:
        if findings is not self.findings:
            self.panel.show(findings)
        super().show(splat, before, findings)


@dataclass
class GroundPipelineConfig(SplatPipelineConfig):
    _target: type = field(default_factory=lambda: GroundPipeline)
    model: GroundModelConfig = field(default_factory=GroundModelConfig)


class GroundPipeline(SplatPipeline):
    def scored_photos(self) -> list[Photo]:
        if self.model.before is not None:  # An update is scored as any training is.
            return super().scored_photos()
        say("No photo is held out. The reference is scored against the placed photos, whose look may differ from it.")
        photos = load_photos(
            evenly_spaced(self.datamanager.views.train_shots, _SCORED_PHOTOS), FeatureOptions.max_pixels
        )
        return [photo for photo in photos if not photo.wholly_masked]

    def own_figures(self) -> dict[str, float]:
        return dict(self.model.findings.get("figures", {}))
