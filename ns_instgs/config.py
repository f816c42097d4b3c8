"""The flags of `ns-train instgs`. Runs store the import path of this class, so it must not move."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Suppress

from ns_instgs.model import InstgsPipelineConfig
from ns_instgs.options import InstgsOptions
from ns_splat.host.config import SplatTrainerConfig, _trainer  # noqa: F401  Stored runs name it here.
from ns_splat.host.flags import specification


@dataclass
class InstgsTrainerConfig(SplatTrainerConfig):
    """Find repeated objects, store each once, and render them instanced (InstGS)."""

    method_name: Suppress[str] = "instgs"
    splat: Path | None = None
    """A splat file, or the folder of a run, which brings its capture. Without one, a splat is trained first."""
    prompt: str | None = None
    """What to look for, such as "chair. bottle". By default, whatever repeats."""
    masks: Path | None = None
    """A folder with your own masks of the objects, named like the photos."""
    template_share: float | None = None
    """A template's Gaussians, as a share of the mean of its copies'. By default 0.6, and more if the copies need it."""
    background_share: float | None = None
    """The background's Gaussians, as a share of the input's. By default the fewest that lose next to nothing."""
    budget: str | None = None
    """The Gaussians of the plain splat in which repeats are sought: a count, or a share of --splat such as 50%."""
    sam: str = InstgsOptions.sam
    """The segmentation model: a name on the Hugging Face hub, a folder, or a .pth file."""
    feature_model: str = InstgsOptions.feature_model
    """The DINOv2 model that tells which objects look alike."""
    detector: str = InstgsOptions.detector
    """The model that serves --prompt: Grounding DINO for any words, or facebook/detr-resnet-50 for COCO's 80."""
    pipeline: InstgsPipelineConfig = field(default_factory=InstgsPipelineConfig)

    OPTIONS = InstgsOptions
    JOB = "ns_instgs.method:InstgsJob"


INSTGS = specification(InstgsTrainerConfig)
