"""The flags of `ns-train reorg`. Runs store this class's import path, so it must not move."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from nerfstudio.plugins.types import MethodSpecification
from tyro.conf import Suppress

from ns_reorg.trainer import ReorgTrainer
from ns_splat.errors import InputError
from ns_splat.host.config import SplatTrainerConfig

MAX_ROUNDS = 100


@dataclass
class ReorgTrainerConfig(SplatTrainerConfig):
    """Rebuild a stalled Gaussian splat so that it is sharper, or smaller (ReorgGS)."""

    _target: type = field(default_factory=lambda: ReorgTrainer)
    method_name: Suppress[str] = "reorg"
    splat: Path | None = None
    """A splat file, or the folder of a run, which brings its capture. Without one, a splat is trained first."""
    rounds: int = 1
    """Reorganisations, which share the steps. 0 only trains further."""
    budget: str | None = None
    """How many Gaussians the result has: a count such as 80000, or a share of the input such as 50%."""

    KEPT_ON_RESUME: ClassVar[tuple[str, ...]] = (*SplatTrainerConfig.KEPT_ON_RESUME, "rounds", "splat")

    def settle(self) -> None:
        self.splat = self.splat and self.splat.expanduser().resolve()
        super().settle()
        if not 0 <= self.rounds <= MAX_ROUNDS:
            raise InputError(f"--rounds must be 0 to {MAX_ROUNDS}, not {self.rounds}")


REORG = MethodSpecification(
    ReorgTrainerConfig(), "Rebuild a stalled Gaussian splat so that it is sharper, or smaller (ReorgGS)."
)
