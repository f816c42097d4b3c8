"""The training of an update. It is plain training of some Gaussians, with all others drawn and left as they are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.training.course import Course, Stage
from ns_splat.training.fit import Fit
from ns_splat.training.frozen import as_instance
from ns_splat.training.priors import in_sky
from ns_splat.training.recipe import Recipe
from ns_splat.training.targets import Targets
from shared_cuda import Instances


class UpdateTargets(Targets):
    """Hands out old and new photos. The new ones get at least every second step, however few they are."""

    def __init__(self, old: Sequence[Photo], new: Sequence[Photo], device: torch.device, seed: int) -> None:
        super().__init__([*old, *new], device, seed)
        self._counts = len(old), len(new)

    def index_at(self, step: int) -> int:
        old, new = self._counts
        if new >= old:
            return super().index_at(step)
        turn, is_old = divmod(step, 2)
        epoch, place = divmod(turn, old if is_old else new)
        order = np.random.default_rng([self.seed, is_old, epoch]).permutation(old if is_old else new)
        return int(order[place]) + (0 if is_old else old)


class UpdateFit(Fit):
    """Trains `gaussians` among `frozen` ones."""

    _EXPOSE_FROM = 0.0

    def __init__(
        self, gaussians: Gaussians[Tensor], targets: Targets, recipe: Recipe, budget: int, frozen: Gaussians[Tensor]
    ) -> None:
        super().__init__(gaussians, targets, recipe, budget)
        self._frozen = frozen
        self._sky_hidden = False

    @cached_property
    def _frozen_sky(self) -> Bool[Tensor, " n"]:
        return in_sky(self._frozen, self._cameras, self._distance)

    @cached_property
    def _drawn(self) -> tuple[list[Instances], list[Instances]]:
        """The frozen Gaussians before the sky, and those in it."""
        near, sky = (self._frozen[rows] for rows in (~self._frozen_sky, self._frozen_sky))
        return [as_instance(near)] if len(near) else [], [as_instance(sky)] if len(sky) else []

    @contextmanager
    def _without_sky(self) -> Iterator[None]:
        self._sky_hidden = True
        try:
            with super()._without_sky():
                yield
        finally:
            self._sky_hidden = False

    def _scene(self) -> Gaussians[Tensor]:
        frozen = self._frozen[~self._frozen_sky] if self._sky_hidden else self._frozen
        return together(self.gaussians, frozen)

    def _instances(self, counted: bool) -> list[Instances]:
        near, sky = self._drawn
        return near if self._sky_hidden else near + sky


class UpdateCourse(Course):
    """One stage of `UpdateFit`. `gaussians` and the budget leave out the frozen ones."""

    def __init__(
        self,
        gaussians: Gaussians[Tensor],
        frozen: Gaussians[Tensor],
        targets: Targets,
        recipe: Recipe,
        steps: int,
        budget: int,
    ) -> None:
        super().__init__(
            gaussians, targets, [Stage("update", recipe)], steps, budget, partial(UpdateFit, frozen=frozen)
        )
        self.frozen = frozen

    def whole(self) -> Gaussians[Tensor]:
        """The frozen Gaussians in their order, and then the others."""
        return together(self.frozen, self.gaussians)
