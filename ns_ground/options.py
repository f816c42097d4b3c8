"""The choices that the method offers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Searching = Literal["auto", "colmap", "gdls", "patches", "lightglue", "none"]
Loss = Literal["features", "photometric"]
Trimming = Literal["lts", "none", "fixed", "irls"]

ROUNDS = 20
LIGHTGLUE = "ETH-CVG/lightglue_superpoint"


@dataclass(frozen=True)
class Options:
    """As the flags of the same names."""

    search: Searching = "auto"
    loss: Loss = "features"
    trimming: Trimming = "lts"
    match_model: str = LIGHTGLUE
    seed: int = 0
