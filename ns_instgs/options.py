"""The options of `instgs`. `ns-train instgs --help` describes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ns_splat.errors import InputError
from ns_splat.files.inputs import INSTANCED
from ns_splat.job.options import ImprovingOptions
from ns_splat.vision.features import DINO
from ns_splat.vision.grounding import GROUNDING_DINO
from ns_splat.vision.sam import SAM

SHARED_MESHES = "instanced.glb"
SEARCH_OPTIONS = ("prompt", "masks", "sam", "feature_model", "detector")
_MAX_SHARE = 4


@dataclass(frozen=True, kw_only=True)
class InstgsOptions(ImprovingOptions):
    prompt: str | None = None
    masks: Path | None = None
    template_share: float | None = None
    background_share: float | None = None
    sam: str = SAM
    feature_model: str = DINO
    detector: str = GROUNDING_DINO

    METHOD = "instgs"
    CONFIG = "ns_instgs.config.InstgsTrainerConfig"
    CHANGEABLE = (*ImprovingOptions.CHANGEABLE, *SEARCH_OPTIONS)  # A search that failed is resumed with other flags.

    def check(self) -> None:
        super().check()
        if self.template_share is not None and not 0 < self.template_share <= _MAX_SHARE:
            raise InputError(f"--template-share must be above 0 and at most {_MAX_SHARE}, not {self.template_share}")
        if self.background_share is not None and not 0 < self.background_share <= 1:
            raise InputError(f"--background-share must be above 0 and at most 1, not {self.background_share}")
        if self.masks is not None and not self.masks.is_dir():
            raise InputError(f"{self.masks}: --masks must name a folder")
        if self.masks is not None:
            self.refuse_unused("--masks gives the masks", "sam")
        if not self.prompt:
            self.refuse_unused("there is no --prompt", "detector")

    def inputs(self) -> Sequence[Path | None]:
        beside = self.splat.parent if self.splat and self.splat.name in (INSTANCED, SHARED_MESHES) else None
        return [self.splat, beside]

    def inheriting(self, stored: Mapping[str, Any], started: bool) -> Self:
        """A new prompt or new masks replace both of the earlier ones, and the models that only those needed."""
        dropped: set[str] = set()
        if self.masks is not None:
            dropped = {"prompt", "masks", "detector", "sam"}
        elif self.prompt is not None:
            dropped = {"prompt", "masks"} if self.prompt else {"prompt", "masks", "detector"}
        return super().inheriting({name: stored[name] for name in stored.keys() - dropped}, started)
