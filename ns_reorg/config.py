"""The flags of `ns-train reorg`. Runs store the import paths of this class and of `_trainer`, so they must not move."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from tyro.conf import Suppress

from ns_reorg.model import ReorgModel
from ns_splat.errors import InputError
from ns_splat.host.config import SplatTrainerConfig
from ns_splat.host.flags import Switch, specification
from ns_splat.training.budget import parse_size

MAX_ROUNDS = 100


def _trainer(config: ReorgTrainerConfig, **options: Any) -> Any:
    """Every `ns-*` command imports this file, and only training needs the method itself."""
    from ns_reorg.trainer import ReorgTrainer

    return ReorgTrainer(config, **options)


@dataclass
class ReorgTrainerConfig(SplatTrainerConfig):
    """Rebuild a stalled Gaussian splat so that it is sharper, or smaller (ReorgGS)."""

    _target: Any = field(default_factory=lambda: _trainer)
    method_name: Suppress[str] = "reorg"
    splat: Path | None = None
    """A splat file, or the folder of a run, which brings its capture. Without one, a splat is trained first."""
    budget: str | None = None
    """The result's size: a count of Gaussians such as 80000, a share of the input's such as 50%, or the size of the
    --output file such as 5MB. A splat without photos needs one that is smaller than itself."""
    rounds: int = 1
    """Reorganisations, which share the steps. 0 only trains further."""
    paper: Switch = False
    """Reorganise and fine-tune exactly as the paper does."""

    KEPT_ON_RESUME: ClassVar[tuple[str, ...]] = (*SplatTrainerConfig.KEPT_ON_RESUME, "rounds", "splat", "paper")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Runs of 0.2.0 name the plain model, which has no panel."""
        super().__setstate__(state)
        self.pipeline.model._target = ReorgModel

    def settle(self) -> None:
        self.splat = self.splat and self.splat.expanduser().resolve()
        self.pipeline.model._target = ReorgModel
        super().settle()
        if not 0 <= self.rounds <= MAX_ROUNDS:
            raise InputError(f"--rounds must be 0 to {MAX_ROUNDS}, not {self.rounds}")

    def inputs(self) -> Sequence[Path | None]:
        return [self.splat]

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"output": self.output and str(self.output)}

    def inherit(self, stored: dict[str, Any]) -> None:
        super().inherit(stored)
        if self.output is None and parse_size(self.budget or ""):
            self.output = Path(stored["output"])

    def bytes_allowed(self) -> int | None:
        """Where the budget is a size."""
        limit = parse_size(self.budget or "")
        if limit is not None and not (self.splat and self.output):
            raise InputError(f"--budget {self.budget}: a size needs a --splat to shrink, and an --output to measure")
        return limit


REORG = specification(ReorgTrainerConfig)
