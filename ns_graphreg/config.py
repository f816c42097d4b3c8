"""The flags of `ns-train graphreg`. Runs store this class's import path, so it must not move."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from tyro.conf import Suppress

from ns_graphreg.options import Options
from ns_graphreg.pipeline import GraphRegPipelineConfig
from ns_splat.errors import InputError
from ns_splat.host.account import nothing_placed
from ns_splat.host.config import SplatTrainerConfig, flag
from ns_splat.host.flags import Switch, specification
from ns_splat.vision.sam import SAM

MAX_SPLATS = 32
_REPEATED = "rigid", "align_only", "budget", "max_num_iterations", "max_pixels", "holdout", "machine.seed", "output"
_MODELS = "sam", "embedding", "feature_model"


def _trainer(config: GraphRegTrainerConfig, **options: Any) -> Any:
    """Every `ns-*` command imports this file, and only training needs the method itself."""
    from ns_graphreg.trainer import GraphRegTrainer

    return GraphRegTrainer(config, **options)


@dataclass
class GraphRegTrainerConfig(SplatTrainerConfig):
    """Register Gaussian splats of one place and merge them without a seam (Graph-GSReg)."""

    _target: Any = field(default_factory=lambda: _trainer)
    method_name: Suppress[str] = "graphreg"
    data: Suppress[Path | None] = None
    splats: tuple[Path, ...] = ()
    """Two or more splat files, or folders of runs, which bring their photos. The result is in the first one's frame."""
    start: Path | None = None
    """A JSON file of rough transforms or point pairs, for splats that cannot be placed without."""
    rigid: Switch = False
    """The splats have one scale."""
    align_only: Switch = False
    """Write each splat, moved, and do not fuse them."""
    budget: str | None = None
    """How many Gaussians the result has: a count, or a share of the union. By default about 50%."""
    holdout: int | None = None
    """Only for splatfacto's runs: hold out every n-th photo. Ours keep their own split."""
    sam: str = SAM
    """SAM 2 or SAM: a name on the Hugging Face hub, a folder, or an original .pth checkpoint."""
    embedding: Literal["dino", "clip"] = "dino"
    """What describes an object."""
    feature_model: str | None = None
    """That model's name or folder. By default DINOv2 small, or CLIP ViT-B/32."""
    ablation: Options = field(default_factory=Options)
    pipeline: GraphRegPipelineConfig = field(default_factory=GraphRegPipelineConfig)

    KEPT_ON_RESUME: ClassVar[tuple[str, ...]] = (*SplatTrainerConfig.KEPT_ON_RESUME, "splats", "rigid", "align_only")

    def settle(self) -> None:
        resumed = self.load_dir or self.load_checkpoint
        self.splats = tuple(Path(os.path.abspath(path.expanduser())) for path in self.splats)
        self.start = self.start and self.start.expanduser().resolve()
        self.use_capture(None)
        self.experiment_name: str | None = self.experiment_name or "merged"
        super().settle()
        if not resumed and not 2 <= len(self.splats) <= MAX_SPLATS:
            raise InputError(f"--splats takes 2 to {MAX_SPLATS} splats, not {len(self.splats)}")
        if self.align_only and (self.budget or self.max_num_iterations):
            raise InputError("--align-only trains nothing, so it takes neither --budget nor --max-num-iterations")

    def inherit(self, stored: dict[str, Any]) -> None:
        super().inherit(stored)
        if self.start:
            raise InputError("a resumed run keeps its splats where they were placed; start a new run for other inputs")

    def inputs(self) -> Sequence[Path | None]:
        return self.splats

    def names_a_model(self) -> bool:
        return any(self.get(name) != getattr(GraphRegTrainerConfig, name) for name in _MODELS)

    def chosen_flags(self) -> list[str]:
        """Those that shape the result and differ from their defaults, as words of a command."""
        defaults, words = GraphRegTrainerConfig(), list[str]()
        for name in (*_REPEATED, *_MODELS, *(f"ablation.{option}" for option in vars(self.ablation))):
            if (value := self.get(name)) != defaults.get(name):
                words += [flag(name)] if name in ("rigid", "align_only") else [flag(name), str(value)]
        return words

    def refusal_facts(self) -> dict[str, Any]:
        return nothing_placed(self.splats)


GRAPHREG = specification(GraphRegTrainerConfig)
