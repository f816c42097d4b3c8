"""What `ns-eval` and the viewer rebuild from a run of `ground`. Runs store these classes' import paths."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ns_splat.files.captures import load_photos
from ns_splat.host.console import refusing, say
from ns_splat.host.model import SplatModel, SplatModelConfig
from ns_splat.host.pipeline import SplatPipeline, SplatPipelineConfig
from ns_splat.scene.viewing import evenly_spaced

_SCORED_PHOTOS = 48


@dataclass
class GroundModelConfig(SplatModelConfig):
    _target: type = field(default_factory=lambda: GroundModel)


class GroundModel(SplatModel):
    def populate_modules(self) -> None:
        from ns_ground.panel import Collections

        super().populate_modules()
        self.panel = Collections()


@dataclass
class GroundPipelineConfig(SplatPipelineConfig):
    _target: type = field(default_factory=lambda: GroundPipeline)
    model: GroundModelConfig = field(default_factory=GroundModelConfig)


class GroundPipeline(SplatPipeline):
    def get_average_eval_image_metrics(self, *arguments: Any, **options: Any) -> dict[str, float]:
        from ns_ground.photos import MAX_PIXELS

        say("No photo is held out. The reference is scored against the placed photos, whose look may differ from it.")
        with refusing():
            photos = load_photos(evenly_spaced(self.datamanager.train_shots, _SCORED_PHOTOS), MAX_PIXELS)
        self.datamanager.held_out_photos = [photo for photo in photos if not photo.wholly_masked]
        return super().get_average_eval_image_metrics(*arguments, **options)

    def own_figures(self) -> dict[str, float]:
        return dict(self.model.findings.get("figures", {}))
