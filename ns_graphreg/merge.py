"""Graph-GSReg's merge, as a stage of training."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from ns_graphreg.carving import carved, cut
from ns_graphreg.options import DEFAULTS, Options
from ns_graphreg.union import Placed, union
from ns_graphreg.voxels import thinned
from ns_splat.progress import working
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.training.budget import MIN_GAUSSIANS
from ns_splat.training.course import Stage
from ns_splat.training.recipe import Recipe

RECIPE = Recipe(
    position_rate=3e-4,
    position_decay=0.05,
    scale_rate=0.02,
    rotation_rate=0.002,
    opacity_rate=0.05,
    colour_rate=0.005,
    harmonics_rate=2.5e-4,
    harmonics_prior=0.0,
    shrinks=((0.25, 2.0),),
    bands_from=(),
    densify_from=0.1,
    rim=False,
)


def default_budget(counts: Sequence[int]) -> int:
    """Half of the union, unless that would mostly thin one large part that a small one is added to."""
    return max(sum(counts) // 2, max(counts) - (sum(counts) - max(counts)) // 2, MIN_GAUSSIANS)


@working("Fusing")
def first_gaussians(placed: Sequence[Placed], options: Options = DEFAULTS) -> Gaussians[Tensor]:
    return union(cut(placed) if options.fusion == "cut" else carved(placed))


def stage(cameras: Sequence[Camera], options: Options = DEFAULTS) -> Stage:
    """Thins those to the budget, and fits them to the views of `supervision`."""
    return Stage("merge", RECIPE, prepare=partial(thinned, cameras=cameras, voxels=options.fusion == "voxels"))
