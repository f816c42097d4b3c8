"""The options of `reorg`. `ns-train reorg --help` describes them."""

from __future__ import annotations

from dataclasses import dataclass

from ns_splat.errors import InputError
from ns_splat.job.options import ImprovingOptions
from ns_splat.page import is_page
from ns_splat.training.budget import parse_size

MAX_ROUNDS = 100


@dataclass(frozen=True, kw_only=True)
class ReorgOptions(ImprovingOptions):
    rounds: int = 1
    paper: bool = False

    METHOD = "reorg"
    CONFIG = "ns_reorg.config.ReorgTrainerConfig"

    @property
    def max_bytes(self) -> int | None:
        """The most that the `output` file may take, where the budget is a size."""
        return parse_size(self.budget or "")

    def check(self) -> None:
        super().check()
        if not 0 <= self.rounds <= MAX_ROUNDS:
            raise InputError(f"--rounds must be 0 to {MAX_ROUNDS}, not {self.rounds}")
        if self.max_bytes is not None and not (self.splat and self.output):
            raise InputError(f"--budget {self.budget}: a size needs a --splat to shrink, and an --output to measure")
        if self.max_bytes is not None and self.output and is_page(self.output):
            raise InputError(f"--budget {self.budget}: reorg cannot measure a page; `ns-splat convert --budget` can")
