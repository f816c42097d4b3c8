"""The flags of `ns-train ground`. Runs store this class's import path, so it must not move."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from tyro.conf import Suppress

from ns_ground.options import LIGHTGLUE, Loss, Options, Searching, Trimming
from ns_ground.pipeline import GroundPipelineConfig
from ns_splat.host.account import nothing_placed
from ns_splat.host.config import SplatTrainerConfig
from ns_splat.host.flags import specification
from ns_splat.vision.features import DINO

_OWN = ("reference", "collections", "start", "search", "loss", "trimming", "feature_model", "match_model")


def _trainer(config: GroundTrainerConfig, **options: Any) -> Any:
    """Every `ns-*` command imports this file, and only training needs the method itself."""
    from ns_ground.trainer import GroundTrainer

    return GroundTrainer(config, **options)


@dataclass
class GroundTrainerConfig(SplatTrainerConfig):
    """Place photo collections that share no view in one reference model (Scene Grounding in the Wild)."""

    _target: Any = field(default_factory=lambda: _trainer)
    method_name: Suppress[str] = "ground"
    reference: Path | None = None
    """A splat file, a run's folder, or a capture, which is trained first. By default the largest collection."""
    collections: tuple[Path, ...] = ()
    """Folders, each with transforms.json, COLMAP models or plain photos. Every model is a collection."""
    start: Path | None = None
    """A JSON file of rough transforms or point pairs, by the collections' names. It is seldom needed."""
    search: Searching = "auto"
    """How starts are found: auto is gdls (SIFT) and patches (DINOv2) together; none leaves only --start."""
    loss: Loss = "features"
    """What is compared between render and photo. photometric is for comparison."""
    trimming: Trimming = "lts"
    """lts drops the photos above the last round's median error. The others are for comparison."""
    feature_model: str = DINO
    """A DINOv2 model: its name on the Hugging Face hub, or a folder."""
    match_model: str = LIGHTGLUE
    """The same for --search lightglue."""
    data: Path | None = None
    """A capture to train as the reference: the same as --reference CAPTURE."""
    budget: str | None = None
    """How many Gaussians a reference that is trained here has, such as 80000 or 1.5M."""
    max_num_iterations: int | None = None
    """Steps in total: those that train a reference, if any do, and by default 20 that place the collections."""
    holdout: Suppress[int | None] = 0
    pipeline: GroundPipelineConfig = field(default_factory=GroundPipelineConfig)

    KEPT_ON_RESUME: ClassVar[tuple[str, ...]] = (*SplatTrainerConfig.KEPT_ON_RESUME, *_OWN)

    def options(self) -> Options:
        return Options(self.search, self.loss, self.trimming, self.match_model, self.machine.seed)

    def settle(self) -> None:
        if self.pipeline.datamanager.dataparser.max_pixels:  # From --load-config: the capture is that run's result.
            self.use_capture(None)
        self.reference, self.start = (path and path.expanduser().resolve() for path in (self.reference, self.start))
        self.collections = tuple(path.expanduser().resolve() for path in self.collections)
        if self.collections and self.experiment_name is None:
            self.experiment_name: str | None = self.collections[0].stem
        super().settle()

    def inherit(self, stored: dict[str, Any]) -> None:
        super().inherit(stored)
        self.experiment_name = self.experiment_name or self.collections[0].stem

    def refusal_facts(self) -> dict[str, Any]:
        return nothing_placed(self.collections)

    def inputs(self) -> list[Path | None]:
        return [self.reference]


GROUND = specification(GroundTrainerConfig)
