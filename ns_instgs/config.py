"""The flags of `ns-train instgs`. Runs store this class's import path, so it must not move."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from tyro.conf import Suppress

from ns_instgs.finding import Search
from ns_instgs.model import InstgsPipelineConfig
from ns_instgs.templates.options import FineTuneOptions
from ns_splat.errors import InputError
from ns_splat.files.inputs import INSTANCED
from ns_splat.host.config import SplatTrainerConfig
from ns_splat.host.flags import specification

SHARED_MESHES = "instanced.glb"
_MAX_SHARE = 4


def _trainer(config: InstgsTrainerConfig, **options: Any) -> Any:
    """Every `ns-*` command imports this file, and only training needs the method itself."""
    from ns_instgs.trainer import InstgsTrainer

    return InstgsTrainer(config, **options)


@dataclass
class InstgsTrainerConfig(SplatTrainerConfig):
    """Find repeated objects, store each once, and render them instanced (InstGS)."""

    _target: Any = field(default_factory=lambda: _trainer)
    method_name: Suppress[str] = "instgs"
    splat: Path | None = None
    """A splat file, or the folder of a run, which brings its capture. Without one, a splat is trained first."""
    prompt: str | None = None
    """What to look for, such as "chair. bottle". By default, whatever repeats."""
    masks: Path | None = None
    """A folder with your own masks of the objects, named like the photos."""
    template_share: float = FineTuneOptions.template_share
    """A template's Gaussians, as a share of the mean of its copies'. Fewer are faster, and more are sharper."""
    budget: str | None = None
    """The Gaussians of the plain splat in which repeats are sought: a count, or a share of --splat such as 50%."""
    sam: str = Search.sam
    """The segmentation model: a name on the Hugging Face hub, a folder, or a .pth file."""
    feature_model: str = Search.feature_model
    """The DINOv2 model that tells which objects look alike."""
    detector: str = Search.detector
    """The Grounding DINO model that serves --prompt."""
    pipeline: InstgsPipelineConfig = field(default_factory=InstgsPipelineConfig)

    # A search that failed, as for want of a model, can be resumed with other flags.
    KEPT_ON_RESUME: ClassVar[tuple[str, ...]] = (*SplatTrainerConfig.KEPT_ON_RESUME, "splat", "template_share")

    def settle(self) -> None:
        self.splat = self.splat and self.splat.expanduser().resolve()
        self.masks = self.masks and self.masks.expanduser().resolve()
        super().settle()
        if not 0 < self.template_share <= _MAX_SHARE:
            raise InputError(f"--template-share must be above 0 and at most {_MAX_SHARE}, not {self.template_share}")
        if self.masks is not None and not self.masks.is_dir():
            raise InputError(f"{self.masks}: --masks must name a folder")

    def inputs(self) -> list[Path | None]:
        beside = self.splat.parent if self.splat and self.splat.name in (INSTANCED, SHARED_MESHES) else None
        return [self.splat, beside]

    def inherit(self, stored: dict[str, Any]) -> None:
        super().inherit(stored)
        replaced = ("prompt", "masks") if self.prompt is not None or self.masks else ()  # Either replaces both.
        for name, value in stored["search"].items():
            if name not in replaced and self.get(name) == getattr(Search, name):
                setattr(self, name, Path(value) if name == "masks" and value else value)
        self.prompt = self.prompt or None

    def stored(self) -> dict[str, Any]:
        return super().stored() | {
            "search": {name: getattr(self, name) for name in ("prompt", "sam", "feature_model", "detector")}
            | {"masks": self.masks and str(self.masks)}
        }

    def refusal_facts(self) -> dict[str, Any]:
        return {"templates": [], "bytes_before": 0, "bytes_after": 0}

    def search(self) -> Search:
        return Search(self.prompt, self.masks, self.sam, self.feature_model, self.detector)


INSTGS = specification(InstgsTrainerConfig)
