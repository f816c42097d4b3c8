"""The training step."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import parameters_of, view_of
from ns_splat.training import exposure
from ns_splat.training.densify import Demand, densified
from ns_splat.training.recipe import Recipe
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training.targets import Targets
from shared_cuda import Adam, Comparison, compare, rasterise

_DENSIFICATIONS = 30
_GROWING = 0.7  # The budget is reached after this share of them; the others replace what fades.
_FADE_EVERY = 10
_EXPOSE_FROM = 0.05  # Before this the render is too rough to judge a photo's exposure by.


class Fit:
    """Fits Gaussians to photos by one recipe, with a fresh optimiser. It changes the Gaussians in place."""

    def __init__(self, gaussians: Gaussians[Tensor], targets: Targets, recipe: Recipe, budget: int) -> None:
        self.gaussians, self.targets, self.recipe, self.budget = gaussians, targets, recipe, budget
        self._first_count = len(gaussians)
        cameras = [photo.camera for photo in targets.photos]
        self._distance = viewing_distance(gaussians, cameras)
        self._adam = Adam({}, betas=(0.9, 0.99))
        self._log_gains = gaussians.means.new_zeros(len(targets.photos), 3)
        self._demand = Demand(gaussians.means.new_zeros(3, len(gaussians)))

    def step(self, step: int, start: float, end: float) -> Comparison:
        """Trains on the photo of this `step`, which takes the recipe from the time `start` to `end`."""
        recipe = self.recipe
        self._raise_sh_degree(recipe.sh_degree(start))
        self._adam.rates, self._adam.leading_rates = recipe.rates(start, self._distance)
        index = self.targets.index_at(step)
        target = self.targets.get(index, recipe.shrink(start))
        background = self.targets.background_at(step, index)
        rendering = rasterise(
            parameters_of(self.gaussians),
            view_of(self.gaussians, target.camera),
            background=background,
            gain=self._log_gains[index].exp(),
            optimiser=self._adam,
        )
        comparison = compare(rendering.image, target.over(background), target.mask, recipe.ssim_weight, True)
        densifying = start < recipe.densify_until
        if densifying:
            rendering.footprints.retain_grad()
        rendering.image.backward(comparison.gradient)

        with torch.no_grad():
            if start >= _EXPOSE_FROM:
                exposure.follow(self._log_gains, index, rendering, target)
            if recipe.fade and step % _FADE_EVERY == 0:
                self._fade(recipe.fade * _FADE_EVERY * (end - start) * 2 * (1 - start))
            if densifying:
                self._demand.note(rendering.footprints, target.camera.fx)
                before, now = (int(_DENSIFICATIONS * time / recipe.densify_until) for time in (start, end))
                if now > before:
                    self._densify(min(1.0, now / _DENSIFICATIONS / _GROWING))
        return comparison

    def state_dict(self) -> dict[str, Any]:
        """All but the Gaussians."""
        return {
            "first_count": self._first_count,
            "distance": self._distance,
            "adam_steps": self._adam.steps,
            "moments": self._adam.moments,
            "log_gains": self._log_gains,
            "demand": self._demand.table,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = self.gaussians.means.device
        self._first_count, self._distance = state["first_count"], state["distance"]
        self._adam.steps = state["adam_steps"]
        self._adam.moments = {name: (a.to(device), b.to(device)) for name, (a, b) in state["moments"].items()}
        self._log_gains, self._demand = state["log_gains"].to(device), Demand(state["demand"].to(device))

    def _raise_sh_degree(self, degree: int) -> None:
        """Bands that are not trained yet do not exist, and so cost nothing."""
        if degree <= self.gaussians.sh_degree:
            return
        self.gaussians = self.gaussians.with_sh_degree(degree)
        if "sh" in self._adam.moments:
            mean, square = self._adam.moments["sh"]
            padding = (0, self.gaussians.sh.shape[2] - mean.shape[2])
            self._adam.moments["sh"] = torch.nn.functional.pad(mean, padding), torch.nn.functional.pad(square, padding)

    def _fade(self, amount: float) -> None:
        self.gaussians.logit_opacities.sigmoid_().sub_(amount).logit_(1e-4)

    def _densify(self, grown: float) -> None:
        count = round(self._first_count + grown * (self.budget - self._first_count))
        unseen = self._demand.idle >= 2 * len(self.targets.photos)  # Every photo has had its turn in that time.
        self.gaussians, rows, halves = densified(self.gaussians, self._demand.scores, unseen, count)
        for name, (mean, square) in self._adam.moments.items():
            self._adam.moments[name] = mean, square = mean[rows], square[rows]
            mean[halves] = 0
            square[halves] /= 4  # Each half gets about half of the gradient.
        self._demand = self._demand.restarted(rows)
