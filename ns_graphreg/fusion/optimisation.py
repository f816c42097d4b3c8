"""The paper's test-time optimisation, as a stage of training."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Bool
from torch import Tensor

from ns_graphreg.fusion.union import Placed
from ns_graphreg.fusion.voxels import thinned
from ns_graphreg.thresholds import FusionOptions
from ns_splat import ranks
from ns_splat.progress import working
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import shown_weights
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training import moments
from ns_splat.training.course import Stage
from ns_splat.training.defaults import allowance
from ns_splat.training.fit import Fit
from ns_splat.training.priors import INVISIBLE
from ns_splat.training.recipe import JOIN
from shared_cuda import Comparison

_VIEWS = 64  # of each part, in which it is measured what they show

THIN = replace(JOIN, harmonics_rate=2.5e-4, shrinks=((0.25, 2.0),), densify_from=0.1)
"""Trains all Gaussians, after the union was thinned to a budget."""

BLEND = replace(THIN, colour_rate=0.008, harmonics_rate=JOIN.harmonics_rate, densify_until=0.0, overdraw_weight=0.0)
"""Trains the Gaussians that the parts share, and adds none."""

BLEND_RENDERS = replace(
    BLEND, position_rate=1e-4, scale_rate=0.01, colour_rate=JOIN.colour_rate, shrinks=(), virtual_views=False
)
"""The same without any photos. Renders hold nothing that the parts lack, and nothing in them passes by."""


def thinning_stage(cameras: Sequence[Camera], voxels: bool, options: FusionOptions) -> Stage:
    """Thins the Gaussians to the budget, and fits them to the views of `supervision`."""
    prepare = partial(thinned, cameras=cameras, voxels=voxels, options=options)
    return Stage("merge", THIN, prepare=prepare)


def blending_stage(with_photos: bool) -> Stage:
    """Fits the shared Gaussians to the views of `supervision`."""
    return Stage("merge", BLEND if with_photos else BLEND_RENDERS)


def blending_steps(views: int, with_photos: bool, device: torch.device) -> int:
    """The steps that blending wants, which starts from finished splats and needs a fraction of training's."""
    allowed = allowance(device)
    return max(allowed.min_steps // 2, views * allowed.steps_per_photo // (5 if with_photos else 20))


@torch.no_grad()
@working("Finding what the splats share")
def untouched(
    merged: Gaussians[Tensor],
    counts: Sequence[int],
    placed: Sequence[Placed],
    views: Sequence[Sequence[Photo]],
    options: FusionOptions,
) -> Bool[Tensor, " n"]:
    """The Gaussians that only their own part's views show, and those that the views are too coarse to resolve.

    `counts` are the rows that each part has in `merged`. A part that was bent has to follow its photos everywhere, and
    so has one that is now drawn in another mode.
    """
    owners = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts)).to(merged.means.device)
    total = torch.zeros_like(merged.logit_opacities)
    foreign = torch.zeros_like(total)
    for index, (part, own) in enumerate(zip(placed, views, strict=True)):
        some = evenly_spaced(own, _VIEWS)
        weights = shown_weights(merged, some, options.pixels) * (len(own) / max(1, len(some)))
        total += weights
        altered = (part.bent and part.photos) or part.gaussians.antialiased != merged.antialiased
        foreign += weights if altered else weights * (owners != index)
    return (foreign <= options.foreign * total) | (total < options.resolved)


class BlendingFit(Fit):
    """Trains all Gaussians but those that are `held`, which are drawn and stay exactly as they are."""

    _EXPOSE_FROM = 0.0

    def __init__(self, *arguments: Any, held: Bool[Tensor, " n"]) -> None:
        super().__init__(*arguments)
        self._held = held.to(self.targets.device)
        self._hold()

    def step(self, step: int, start: float, end: float) -> Comparison:
        if step // ranks.count() % moments.HELD_STEPS == 0:
            self._hold()
        return super().step(step, start, end)

    def _hold(self) -> None:
        moments.hold(self._adam, self.gaussians.parameters(), self._held)

    def _compare_photos(self, time: float) -> None:
        """No densification follows, but what only a passer-by explains must still go."""
        super()._compare_photos(time)
        self.gaussians.logit_opacities.masked_fill_(self._consensus.ghosts(self.gaussians) & ~self._held, INVISIBLE)
        self.agree()
