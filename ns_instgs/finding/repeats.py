"""What a search is asked, and what it finds."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from jaxtyping import Int
from torch import Tensor

from ns_splat.scene.similarity import Similarity
from ns_splat.vision.features import DINO
from ns_splat.vision.grounding import GROUNDING_DINO
from ns_splat.vision.sam import SAM


@dataclass(frozen=True, eq=False)
class Copy:
    rows: Int[Tensor, " n"]
    """The scene's Gaussians that make it up. No row is in two copies."""
    world_from_template: Similarity
    """In the world, so including the Gaussians' origin. The template's frame is centred on the object."""


@dataclass(frozen=True, eq=False)
class Repeat:
    copies: list[Copy]
    """Two or more, best seen first."""
    label: str


@dataclass
class Search:
    prompt: str | None = None
    """What to look for, such as "chair. bottle". Without it or masks, whatever repeats is found."""
    masks: Path | None = None
    """A folder with the objects' masks in some or all of the photos."""
    sam: str = SAM
    feature_model: str = DINO
    detector: str = GROUNDING_DINO
