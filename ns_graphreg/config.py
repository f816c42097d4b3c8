"""The flags of `ns-train graphreg`. Runs store this class's import path, so it must not move."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tyro.conf import Suppress

from ns_graphreg.options import GraphRegOptions, Options
from ns_graphreg.pipeline import GraphRegPipelineConfig
from ns_splat.host.config import SplatTrainerConfig, _trainer  # noqa: F401  Stored runs name it here.
from ns_splat.host.flags import Switch, specification


@dataclass
class GraphRegTrainerConfig(SplatTrainerConfig):
    """Register Gaussian splats of one place and merge them without a seam (Graph-GSReg)."""

    method_name: Suppress[str] = "graphreg"
    data: Suppress[Path | None] = None
    splats: tuple[Path, ...] = ()
    """Two or more splat files, or folders of runs, which bring their photos. The result is in the first one's frame."""
    start: Path | None = None
    """A JSON file of rough transforms or point pairs, for splats that cannot be placed without."""
    rigid: Switch = False
    """The splats have one scale, and none is bent."""
    align_only: Switch = False
    """Write each splat, moved by one similarity, and do not fuse them."""
    budget: str | None = None
    """The most Gaussians in the result: a count, or a share of the union. By default only duplicates go."""
    holdout: int | None = None
    """Only for splatfacto's runs: hold out every n-th photo, which they may have seen. Ours keep their split."""
    sam: str = GraphRegOptions.sam
    """SAM 2 or SAM: a name on the Hugging Face hub, a folder, or an original .pth checkpoint."""
    embedding: Literal["dino", "clip"] = "dino"
    """What describes an object."""
    feature_model: str | None = None
    """That model's name or folder. By default DINOv2 small, or CLIP ViT-B/32."""
    ablation: Options = field(default_factory=Options)
    pipeline: GraphRegPipelineConfig = field(default_factory=GraphRegPipelineConfig)

    OPTIONS = GraphRegOptions
    JOB = "ns_graphreg.method:GraphRegJob"


GRAPHREG = specification(GraphRegTrainerConfig)
