"""What a search finds."""

from __future__ import annotations

from dataclasses import dataclass

from jaxtyping import Int
from torch import Tensor

from ns_splat.scene.similarity import Similarity


@dataclass(frozen=True, eq=False)
class Copy:
    rows: Int[Tensor, " n"]
    """The scene's Gaussians that make up the copy. No row is in two copies."""
    world_from_template: Similarity
    """The world includes the Gaussians' origin. The template's frame is centred on the object."""


@dataclass(frozen=True, eq=False)
class Repeat:
    copies: list[Copy]
    """Two or more copies of one object, the best seen first."""
    label: str
