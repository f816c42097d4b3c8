"""The paper's test-time optimisation, as a stage of training."""

from collections.abc import Sequence
from functools import partial

from ns_graphreg.fusion.voxels import thinned
from ns_graphreg.thresholds import FusionOptions
from ns_splat.scene.camera import Camera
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
    masked_weight=0.0,
    shrinks=((0.25, 2.0),),
    bands_from=(),
    densify_from=0.1,
)


def default_budget(counts: Sequence[int]) -> int:
    """Half of the union, unless that would mostly thin one large part that a small one is added to."""
    return max(sum(counts) // 2, max(counts) - (sum(counts) - max(counts)) // 2, MIN_GAUSSIANS)


def merge_stage(cameras: Sequence[Camera], voxels: bool, options: FusionOptions) -> Stage:
    """Thins the union to the budget, and fits it to the views of `supervision`."""
    prepare = partial(thinned, cameras=cameras, voxels=voxels, options=options)
    return Stage("merge", RECIPE, prepare=prepare)
