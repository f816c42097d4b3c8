"""The training of an update. It is plain training of some Gaussians, with all others drawn and left as they are."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.training.course import Course, Stage
from ns_splat.training.fit import Fit
from ns_splat.training.frozen import as_instance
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
        self._drawn = [as_instance(frozen)] if len(frozen) else []

    def _scene(self) -> Gaussians[Tensor]:
        return together(self.gaussians, self._frozen)

    def _instances(self, counted: bool) -> list[Instances]:
        return self._drawn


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
