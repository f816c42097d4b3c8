"""The options of `graphreg`. Runs store the import path of `Options`, so it must not move."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ns_splat.errors import InputError
from ns_splat.job.options import Options as JobOptions
from ns_splat.vision.sam import SAM

MAX_SPLATS = 32
MODEL_OPTIONS = ("sam", "embedding", "feature_model")


@dataclass(frozen=True)
class Options:
    """Leaves out steps of the method, for comparison."""

    nodes: Literal["auto", "all", "objects", "keypoints"] = "auto"
    """What the scene graphs hold. `auto` has keypoints and patches, and objects too for splats that those do not
    place. `all` always has objects, and `keypoints` never does. `objects` is the paper's graph."""
    hops: int = 3
    """How far an object's neighbourhood histogram reaches. 0 leaves it out."""
    trims: bool = True
    """Whether two matches must agree on lengths to be compatible."""
    clique: bool = True
    """Whether a transform rests on a maximum clique, or on all matches that are compatible with one."""
    refine: bool = True
    """Whether to refine by rendering, after ICP."""
    fusion: Literal["voxels", "prune", "cut"] = "voxels"
    """`voxels` meets a budget by voxel merging and pruning, and `prune` by pruning alone. `cut` prunes too, but in
    place of dropping duplicates it keeps each Gaussian only where its own splat's centre is the nearest."""


@dataclass(frozen=True, kw_only=True)
class GraphRegOptions(JobOptions):
    """`ns-train graphreg --help` describes the fields."""

    splats: tuple[Path, ...] = ()
    start: Path | None = None
    rigid: bool = False
    align_only: bool = False
    sam: str = SAM
    embedding: Literal["dino", "clip"] = "dino"
    feature_model: str | None = None
    ablation: Options = Options()

    METHOD = "graphreg"
    CONFIG = "ns_graphreg.config.GraphRegTrainerConfig"
    KEEP_LINKS = (*JobOptions.KEEP_LINKS, "splats")

    def check(self) -> None:
        super().check()
        if not 2 <= len(self.splats) <= MAX_SPLATS:
            raise InputError(f"--splats takes 2 to {MAX_SPLATS} splats, not {len(self.splats)}")

    def inputs(self) -> tuple[Path, ...]:
        return self.splats

    def refuse_ignored(self) -> None:
        """Refuses the options that a new run would ignore."""
        self.refuse_unused("runs bring their own photos", "data", "keep_cameras")
        self.refuse_unused("a merge adds no Gaussians", "strategy", "rim")
        if self.align_only:
            self.refuse_unused("--align-only trains nothing", "budget", "max_num_iterations")
        if self.ablation.nodes == "keypoints":
            self.refuse_unused("keypoints need no model", *MODEL_OPTIONS)
