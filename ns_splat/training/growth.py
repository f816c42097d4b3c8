"""When and how a stage grows its Gaussians to the budget."""

from __future__ import annotations

from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import PARAMETERS, Gaussians
from ns_splat.training import moments
from ns_splat.training.densify import Densifier, GradientDensifier
from ns_splat.training.mcmc import McmcDensifier
from ns_splat.training.recipe import Recipe, Strategy
from ns_splat.training.rim import rim_of
from ns_splat.training.state import packed, unpacked
from ns_splat.training.targets import Targets
from shared_cuda import Adam

_DENSIFIERS: dict[Strategy, type[Densifier]] = {"gradient": GradientDensifier, "mcmc": McmcDensifier}
_ROUNDS = 30
_GROWING = 0.7  # The budget is reached after this share of the rounds. The others replace what fades.
_MAX_SKY = 0.08  # of the Gaussians. What measures a splat's size goes by the nearest nine tenths of them.
_MAX_RIM = 0.03  # of the budget


class Growth:
    """The rounds of densification. `spared` count towards the budget, and join after the last round."""

    def __init__(
        self, gaussians: Gaussians[Tensor], spared: Gaussians[Tensor], targets: Targets, recipe: Recipe, budget: int
    ) -> None:
        self.densifier = _DENSIFIERS[recipe.strategy]()
        self.spared = spared
        self._targets = targets
        self._recipe = recipe
        self.budget = budget
        self._first_count = len(gaussians)
        self._statistics = gaussians.means.new_zeros(len(gaussians), 3)

    def statistics_at(self, time: float) -> Float[Tensor, "n 3"] | None:
        """What a step at that time adds its densification statistics to, while any round is still to come."""
        return self._statistics if time < self._recipe.densify_until else None

    def round_due(self, start: float, end: float) -> float | None:
        """If a round follows the step from `start` to `end`, the share of the rounds that it completes."""
        until = self._recipe.densify_until
        if start >= until:
            return None
        before, now = (int(_ROUNDS * (time / until)) for time in (start, end))
        return now / _ROUNDS if now >= _ROUNDS or (now > before and start >= self._recipe.densify_from) else None

    def densify(
        self, gaussians: Gaussians[Tensor], adam: Adam, progress: float, sky: Bool[Tensor, " n"]
    ) -> Gaussians[Tensor]:
        """One round. The optimiser's moments follow the Gaussians."""
        final = self.budget - len(self.spared)
        count = round(self._first_count + min(1.0, progress / _GROWING) * (final - self._first_count))
        last = progress >= 1
        added = gaussians[:0]
        if last:
            cameras = self._targets.filled_cameras if self._recipe.rim else []
            rim = rim_of(together(gaussians, self.spared), cameras, int(_MAX_RIM * count))
            count -= len(rim)
            added = together(rim, self.spared)
            self.spared = added[:0].map(Tensor.clone)
        idle_steps = self._statistics[:, 2]
        unseen = idle_steps >= 2 * len(self._targets.photos)  # Every photo has had its turn in that time.
        scores = self.densifier.scores(gaussians, self._statistics)
        if 2 * sky.sum() > _MAX_SKY * count:
            scores.masked_fill_(sky, 0)
        gaussians, rows, split = self.densifier.resized(gaussians, scores, unseen, count, last, adam.steps)
        gaussians = together(gaussians, added)
        moments.select(adam, PARAMETERS, rows, split)
        moments.extend(adam, gaussians.parameters())
        self._statistics = pad(idle_steps[rows, None], (2, 0, 0, len(added)))
        return gaussians

    def state_dict(self) -> dict[str, Any]:
        return {"first_count": self._first_count, "spared": packed(self.spared), "demand": self._statistics}

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        self._first_count = state["first_count"]
        self.spared = unpacked(state["spared"], device)
        self._statistics = state["demand"].to(device)
