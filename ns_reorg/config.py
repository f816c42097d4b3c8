"""The flags of `ns-train reorg`. Runs store the import path of this class, so it must not move."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Suppress

from ns_reorg.model import ReorgModel
from ns_reorg.options import ReorgOptions
from ns_splat.host.config import SplatTrainerConfig, _trainer  # noqa: F401  Stored runs name it here.
from ns_splat.host.flags import Switch, specification
from ns_splat.host.model import SplatModelConfig
from ns_splat.host.pipeline import SplatPipelineConfig


@dataclass
class ReorgTrainerConfig(SplatTrainerConfig):
    """Rebuild a stalled Gaussian splat so that it is sharper, or smaller (ReorgGS)."""

    method_name: Suppress[str] = "reorg"
    splat: Path | None = None
    """A splat file, or the folder of a run, which brings its capture. Without one, a splat is trained first."""
    budget: str | None = None
    """The result's size: a count of Gaussians such as 80000, a share of the input's such as 50%, or the most that
    the --output file may take, such as 5MB. A splat without photos can only be made smaller."""
    rounds: int = 1
    """Reorganisations, which share the steps. 0 only trains further."""
    paper: Switch = False
    """Reorganise and fine-tune as the paper does, by default for 30,000 steps."""
    pipeline: SplatPipelineConfig = field(
        default_factory=lambda: SplatPipelineConfig(model=SplatModelConfig(_target=ReorgModel))
    )

    OPTIONS = ReorgOptions
    JOB = "ns_reorg.method:ReorgJob"


REORG = specification(ReorgTrainerConfig)
