"""The training step."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ns_splat import ranks
from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import parameters_of, view_of
from ns_splat.scene.viewing import likely_viewpoints, viewing_distance
from ns_splat.training import batching, exposure, mcmc
from ns_splat.training.densify import densified
from ns_splat.training.divergence import Watch
from ns_splat.training.floaters import in_the_way
from ns_splat.training.recipe import Recipe
from ns_splat.training.rim import rim_of
from ns_splat.training.state import packed, unpacked
from ns_splat.training.targets import Targets
from shared_cuda import Adam, Comparison, Instances, Parameters, Tally, compare, learn, nearest

_DENSIFICATIONS = 30
_GROWING = 0.7  # The budget is reached after this share of them; the others replace what fades.
_MAX_SIZE = 0.2  # A deviation, as a share of the distance to the nearest camera, or place between cameras.
_SOLID, _FAINTEST = 0.6, 0.3  # Below that opacity the size falls with it, down to this share.
_PRIOR_EVERY = 5  # steps
_GONE = -20.0  # a logit of opacity
_MAX_RIM = 0.03  # of the budget


class Fit:
    """Fits Gaussians to photos by one recipe, with a fresh optimiser. It changes the Gaussians in place."""

    _EXPOSE_FROM = 0.05  # Before this the render is too rough to judge a photo's exposure by.

    def __init__(
        self,
        gaussians: Gaussians[Tensor],
        targets: Targets,
        recipe: Recipe,
        budget: int,
        spared: Gaussians[Tensor] | None = None,
    ) -> None:
        """`spared` count towards the budget, and join after the last densification, which would have dropped them."""
        if spared is not None and not recipe.densify_until:
            gaussians, spared = together(gaussians, spared), None
        self.gaussians, self.targets, self.recipe, self.budget = gaussians, targets, batching.batched(recipe), budget
        self._spared = gaussians[:0].map(Tensor.clone) if spared is None else spared
        self._first_count = len(gaussians)
        self._cameras = cameras = [photo.camera for photo in targets.photos]
        self._distance, self._eyes = viewing_distance(gaussians, cameras), likely_viewpoints(cameras)
        self._adam, self._watch = Adam({}, betas=batching.betas()), Watch()
        self._log_gains = gaussians.means.new_zeros(len(targets.photos), 3)
        self._similar = exposure.similar_views(cameras, self._distance).to(gaussians.means.device)
        self._demand = gaussians.means.new_zeros(len(gaussians), 3)
        self._limits, self._faintest = self._size_limits(), _FAINTEST

    def step(self, step: int, start: float, end: float) -> Comparison:
        """Trains on the photo of this `step`, which takes the recipe from the time `start` to `end`.

        Further ranks train on the photos of the next steps.
        """
        recipe = self.recipe
        self._raise_sh_degree(recipe.sh_degree(start))
        self._adam.rates, self._adam.leading_rates = recipe.rates(start, self._distance)
        if recipe.strategy == "mcmc":
            mcmc.press(self.gaussians, self._adam, self._distance)
        parameters = parameters_of(self.gaussians)
        if ranks.count() == 1:
            comparison = self._look(step, start, parameters, self._adam)
        else:
            parameters = Parameters(*(values.detach().requires_grad_() for values in parameters))
            with batching.pooling([*parameters, *self._also_trained()], self._demands(start), self._log_gains):
                comparison = self._look(step + ranks.rank(), start, parameters, None)
            self._adam.step(parameters._asdict())
        with torch.no_grad():
            if self._adam.steps % _PRIOR_EVERY == 1:
                self._apply_priors()
            if not ranks.rank() and self._watch.note(comparison.mse):
                self.is_sound()
            self._maintain(step, start, end)
        return comparison

    def is_sound(self) -> bool:
        """Whether the last step looked right. Raises `Diverged` if training has gone wrong. It waits for the device."""
        return self._watch.check([*parameters_of(self.gaussians), *self._also_trained()])

    def agree(self) -> None:
        """Gives all ranks the state of rank 0, after a choice in which a GPU's rounding could have parted them."""
        gaussians, state = ranks.from_first((packed(self.gaussians), self.state_dict()))
        if ranks.rank():
            self.gaussians = unpacked(gaussians, self.gaussians.means.device)
            self.load_state_dict(state)

    def _look(self, step: int, time: float, parameters: Parameters, optimiser: Adam | None) -> Comparison:
        """The forward and the backward pass on one photo."""
        recipe, index = self.recipe, self.targets.index_at(step)
        target, background = self.targets.get(index, recipe.shrink(time)), self.targets.background_at(step, index)
        demand = self._demand if time < recipe.densify_until else None
        photo = target.over(background)
        rendering, comparison = learn(
            parameters,
            view_of(self.gaussians, target.camera),
            lambda image: compare(image, photo, target.mask, recipe.ssim_weight, True, recipe.squared_weight),
            instances=self._instances(),
            background=background,
            gain=self._log_gains[index].exp(),
            optimiser=optimiser,
            tally=Tally(recipe.overdraw_price, recipe.faint, demand),
        )
        if time >= self._EXPOSE_FROM:
            with torch.no_grad():
                exposure.follow(self._log_gains, self._similar, index, rendering, target)
        return comparison

    def _instances(self) -> list[Instances]:
        """What is drawn beside the Gaussians."""
        return []

    def _also_trained(self) -> list[Tensor]:
        """The tensors of those that get gradients."""
        return []

    def _demands(self, time: float) -> list[Tensor]:
        """What the tallies add to."""
        return [self._demand] if time < self.recipe.densify_until else []

    def _apply_priors(self) -> None:
        """Holds back what few photos leave free: sizes, and view-dependent colour."""
        gaussians, recipe, limits = self.gaussians, self.recipe, self._limits
        if recipe.densify_until:
            limits = limits + (gaussians.logit_opacities.sigmoid() / _SOLID).clamp_(self._faintest, 1).log_()[:, None]
        gaussians.log_scales.clamp_(max=limits)
        if recipe.harmonics_prior:
            decay = _PRIOR_EVERY * recipe.harmonics_prior * self._adam.rates["sh"] / len(self.targets.photos)
            gaussians.sh.mul_(pad(gaussians.sh.new_ones(1), (0, gaussians.sh.shape[2] - 1), value=math.exp(-decay)))

    def _maintain(self, step: int, start: float, end: float) -> None:
        """What follows the Gaussians' Adam step."""
        recipe = self.recipe
        if recipe.strategy == "mcmc":
            mcmc.shake(self.gaussians, recipe.position_decay**start, self._distance, step)
        if start < recipe.densify_until:
            before, now = (int(_DENSIFICATIONS * (time / recipe.densify_until)) for time in (start, end))
            if now >= _DENSIFICATIONS or (now > before and start >= recipe.densify_from):
                self.is_sound()
                self._densify(now / _DENSIFICATIONS)
                self.agree()

    def whole(self) -> Gaussians[Tensor]:
        """The Gaussians, with those that are still spared."""
        return together(self.gaussians, self._spared) if len(self._spared) else self.gaussians

    def state_dict(self) -> dict[str, Any]:
        """All but the Gaussians."""
        return {
            "first_count": self._first_count,
            "distance": self._distance,
            "adam_steps": self._adam.steps,
            "moments": self._adam.moments,
            "log_gains": self._log_gains,
            "similar": self._similar,
            "spared": packed(self._spared),
            "limits": self._limits,
            "faintest": self._faintest,
            "demand": self._demand,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = self.gaussians.means.device
        self._first_count, self._distance = state["first_count"], state["distance"]
        # Checkpoints up to 0.3.0 lack these two. Shrinking their faint Gaussians in mid-stage would tear holes.
        self._similar, self._faintest = state.get("similar", self._similar).to(device), state.get("faintest", 1.0)
        self._spared = unpacked(state["spared"], device)
        self._limits = state["limits"].to(device)
        self._adam.steps = state["adam_steps"]
        self._adam.moments = {name: (a.to(device), b.to(device)) for name, (a, b) in state["moments"].items()}
        self._log_gains, self._demand = state["log_gains"].to(device), state["demand"].to(device)

    def _raise_sh_degree(self, degree: int) -> None:
        """Bands that are not trained yet do not exist, and so cost nothing."""
        if degree <= self.gaussians.sh_degree:
            return
        self.gaussians = self.gaussians.with_sh_degree(degree)
        if "sh" in self._adam.moments:
            mean, square = self._adam.moments["sh"]
            padding = (0, self.gaussians.sh.shape[2] - mean.shape[2])
            self._adam.moments["sh"] = pad(mean, padding), pad(square, padding)

    def _size_limits(self) -> Tensor:
        """The largest `log_scales` allowed.

        A Gaussian that is large for its distance can serve as a backdrop in every photo. From a little to the side,
        its centre sorts in front of the scene and it veils the whole picture.
        """
        gaussians = self.gaussians
        distances = nearest(gaussians.means.new_tensor(self._eyes - gaussians.origin), gaussians.means, 1)[0]
        limits = (_MAX_SIZE * distances).clamp_min(1e-6 * self._distance).log()
        return limits if self.recipe.densify_until else limits.maximum(gaussians.log_scales)

    def _densify(self, share: float) -> None:
        """`share` says how far densification has come."""
        final = self.budget - len(self._spared)
        count = round(self._first_count + min(1.0, share / _GROWING) * (final - self._first_count))
        floating = in_the_way(self.gaussians, self._limits[:, 0].exp() / _MAX_SIZE, self._cameras, self._distance)
        self.gaussians.logit_opacities.masked_fill_(floating, _GONE)
        added = self.gaussians[:0]
        if share >= 1:
            cameras = self.targets.filled_cameras if self.recipe.rim else []
            rim = rim_of(self.whole(), cameras, int(_MAX_RIM * count))
            added, count = together(rim, self._spared), count - len(rim)
            self._spared = added[:0].map(Tensor.clone)
        pulls, views, idle = self._demand.unbind(dim=1)
        # Between the sum, which starves what few photos see, and the mean, which lavishes Gaussians on it.
        scores = pulls / views.clamp_min(1).sqrt()
        unseen = idle >= 2 * len(self.targets.photos)  # Every photo has had its turn in that time.
        if self.recipe.strategy == "mcmc":
            gaussians, rows, halves = mcmc.relocated(self.gaussians, count, self._adam.steps)
        else:
            gaussians, rows, halves = densified(self.gaussians, scores, unseen, count, exactly=share >= 1)
        self.gaussians = together(gaussians, added)
        rows, new = pad(rows, (0, len(added))), pad(halves, (0, len(added)), value=True)
        for name, (mean, square) in self._adam.moments.items():
            self._adam.moments[name] = mean, square = mean[rows], square[rows]
            mean[new] = 0
            square[new] /= 4  # Each half gets about half of the gradient.
            square[len(gaussians) :] = 0
        self._demand, self._limits = pad(idle[rows, None], (2, 0)), self._size_limits()
