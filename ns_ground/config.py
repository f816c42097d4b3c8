"""The flags of `ns-train ground`. Runs store this class's import path, so it must not move."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Suppress

from ns_ground.options import LIGHTGLUE, GroundOptions, Loss, Searching, Trimming
from ns_ground.pipeline import GroundPipelineConfig
from ns_splat.host.config import SplatTrainerConfig, _trainer  # noqa: F401  Stored runs name it here.
from ns_splat.host.flags import Switch, specification
from ns_splat.vision.features import DINO


@dataclass
class GroundTrainerConfig(SplatTrainerConfig):
    """Place photo collections that share no view in one reference model (Scene Grounding in the Wild)."""

    method_name: Suppress[str] = "ground"
    reference: Path | None = None
    """A splat file, a run's folder, or a capture, photos or a video, which is trained first. By default the largest
    collection."""
    collections: tuple[Path, ...] = ()
    """Photos, videos, or folders with transforms.json, COLMAP models or plain photos. Every model is a collection."""
    start: Path | None = None
    """A JSON file of rough transforms or point pairs, by the collections' names. It is seldom needed."""
    update: Switch = False
    """Train the placed photos into the reference: new parts appear, those seen from closer sharpen, the rest stays."""
    search: Searching = "auto"
    """How starts are found: auto is gdls (SIFT) and patches (DINOv2) together; none leaves only --start."""
    loss: Loss = "features"
    """What is compared between render and photo. photometric is for comparison."""
    trimming: Trimming = "lts"
    """lts drops the photos above the last round's median error. The others are for comparison."""
    feature_model: str = DINO
    """A DINOv2 model: its name on the Hugging Face hub, or a folder."""
    match_model: str = LIGHTGLUE
    """A LightGlue model, for --search lightglue."""
    data: Path | None = None
    """A capture to train as the reference: the same as --reference CAPTURE."""
    budget: str | None = None
    """How many Gaussians a reference that is trained here has, such as 80000 or 1.5M. With --update of a
    splat, how many the result has, such as 150%."""
    max_num_iterations: int | None = None
    """Steps in total: those that train a reference, if any do, 20 that place the collections, and those of --update."""
    holdout: int | None = 0
    """With --update, hold out every n-th placed photo for evaluation. By default all are trained on."""
    pipeline: GroundPipelineConfig = field(default_factory=GroundPipelineConfig)

    OPTIONS = GroundOptions
    JOB = "ns_ground.method:GroundJob"


GROUND = specification(GroundTrainerConfig)
