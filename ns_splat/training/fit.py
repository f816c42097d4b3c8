"""The training step."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat import ranks
from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import parameters_of, view_of
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training import batching, moments
from ns_splat.training.consensus import Consensus, Scene
from ns_splat.training.divergence import DivergenceCheck
from ns_splat.training.exposure import Exposure
from ns_splat.training.growth import Growth
from ns_splat.training.priors import INVISIBLE, decay_harmonics, hidden, in_sky, size_limits, step_factors
from ns_splat.training.recipe import Recipe
from ns_splat.training.state import packed, unpacked
from ns_splat.training.targets import Target, Targets
from shared_cuda import Adam, Comparison, Instances, Parameters, Tally, compare, learn

_PRIORS_EVERY = 5  # steps
_IDLE_STEPS = 4  # that Gaussians take at once while they are out of view. More would slow convergence.
_SHRINKING = 0.25  # A Gaussian above its size limit loses this much log scale a round, so that others fill its place.
_VIRTUAL_EVERY = 4  # A step on a virtual view precedes every so many on photos.
_VIRTUAL_WEIGHT = 0.25  # of its loss. Warped pictures are a little soft, and more would blur the splat.
_COVERED_WEIGHT = 0.05  # Of the mean error in alpha, where a virtual view shows a surface, whatever its colour.
_COMPARISONS = 0.06, 0.15, 0.35, 0.6  # The times at which the photos are compared with each other,
_LEAST_STEPS = 200  # in a stage that is long enough to repay it.
_BACKDROP_WEIGHT = 0.1  # Of the mean error in alpha, where a photo surely shows its subject or its backdrop.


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
            gaussians = together(gaussians, spared)
        if spared is None or not recipe.densify_until:
            spared = gaussians[:0].map(Tensor.clone)
        self.gaussians = gaussians
        self.targets = targets
        self.recipe = batching.batched(recipe)
        self._cameras = [photo.camera for photo in targets.photos]
        self._distance = viewing_distance(gaussians, self._cameras)
        self._adam = Adam({}, betas=batching.betas(), idle_steps=_IDLE_STEPS)
        self._divergence = DivergenceCheck()
        self._exposure = Exposure(self._cameras, self._distance, targets.device)
        self._growth = Growth(gaussians, spared, targets, recipe, budget)
        self._consensus = Consensus(targets, gaussians)
        self._limits = self._size_limits()
        self._step_factors = self._sized_steps()

    def step(self, step: int, start: float, end: float) -> Comparison:
        """Trains on the photo of this `step`, which takes the recipe from the time `start` to `end`.

        Further ranks train on the photos of the next steps.
        """
        recipe = self.recipe
        turn = step // ranks.count()
        if recipe.sh_degree(start) > self.gaussians.sh_degree:  # Until then a band does not exist, and costs nothing.
            self.gaussians = self.gaussians.with_sh_degree(recipe.sh_degree(start))
            moments.extend(self._adam, self.gaussians.parameters())
        self._adam.rates, self._adam.leading_rates = recipe.rates(start, self._distance)
        number, wait = divmod(turn, _VIRTUAL_EVERY)
        if not wait and (view := self._consensus.virtual_view(number * ranks.count() + ranks.rank())):
            with self._without_sky():
                self._descend(start, lambda *stepped: self._learn_virtual_view(view, step, *stepped))
        self._growth.densifier.regularise(self.gaussians, self._adam, start, self._distance, step)
        comparison = self._descend(start, lambda *stepped: self._learn_photo(step + ranks.rank(), start, *stepped))
        with torch.no_grad():
            if turn % _PRIORS_EVERY == 0:
                self._apply_priors()
            if not ranks.rank() and self._divergence.note(comparison.mse):
                self.is_sound()
            self._maintain(start, end)
            long_enough = (end - start) * _LEAST_STEPS <= ranks.count()
            if recipe.virtual_views and long_enough and any(start < time <= end for time in _COMPARISONS):
                self._compare_photos(end)
            if math.isclose(end, 1):  # A finished stage's checkpoint does not need it.
                self._consensus = Consensus(self.targets, self.gaussians)
        return comparison

    def whole(self) -> Gaussians[Tensor]:
        """The Gaussians, with those that are still spared."""
        return together(self.gaussians, self._growth.spared)

    def is_sound(self) -> bool:
        """Whether the last step looked right. Raises `Diverged` if training has gone wrong. It waits for the device."""
        return self._divergence.check([*parameters_of(self.gaussians), *self._also_trained()])

    def agree(self) -> None:
        """Gives all ranks the state of rank 0, after a choice in which a GPU's rounding could have parted them."""
        gaussians, state = ranks.from_first((packed(self.gaussians), self.state_dict()))
        if ranks.rank():
            self.gaussians = unpacked(gaussians, self.targets.device)
            self.load_state_dict(state)

    def state_dict(self) -> dict[str, Any]:
        """All but the Gaussians."""
        return {
            "distance": self._distance,
            "adam_steps": self._adam.steps,
            "moments": self._adam.moments,
            "limits": self._limits,
            "step_factors": self._step_factors,
            "consensus": self._consensus.state_dict(),
            **self._exposure.state_dict(),
            **self._growth.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = self.targets.device
        self._distance = state["distance"]
        self._limits = state["limits"].to(device)
        factors = state.get("step_factors")  # Checkpoints up to 0.5.0 lack them.
        self._step_factors = None if factors is None else factors.to(device)
        moments.restore(self._adam, state["adam_steps"], state["moments"], device)
        self._exposure.load_state_dict(state, device)
        self._growth.load_state_dict(state, device)
        if "consensus" in state:  # Checkpoints up to 0.4.0 lack it.
            self._consensus.load_state_dict(state["consensus"])

    def _descend(self, time: float, backward: Callable[[Parameters, Adam | None], Comparison]) -> Comparison:
        """One Adam step, with each position's part of it scaled if the recipe asks for that."""
        if self._step_factors is None:
            return self._adam_step(time, backward)
        means = self.gaussians.means
        before = means.clone()
        comparison = self._adam_step(time, backward)
        torch.lerp(before, means, self._step_factors, out=means)
        return comparison

    def _adam_step(self, time: float, backward: Callable[[Parameters, Adam | None], Comparison]) -> Comparison:
        """A lone rank takes the step inside the backward pass, and several on their mean gradient."""
        parameters = parameters_of(self.gaussians)
        if ranks.count() == 1:
            return backward(parameters, self._adam)
        parameters = Parameters(*(values.detach().requires_grad_() for values in parameters))
        with batching.pooling([*parameters, *self._also_trained()], self._statistics(time), self._exposure.log_gains):
            comparison = backward(parameters, None)
        self._adam.step(parameters._asdict())
        return comparison

    def _learn_photo(self, step: int, time: float, parameters: Parameters, optimiser: Adam | None) -> Comparison:
        recipe = self.recipe
        index = self.targets.index_at(step)
        background = self._background(step, index)
        whole = self.targets.get(index, recipe.shrink(time))
        self.targets.prefetch(step + ranks.count())
        target = self._consensus.without_transients(index, whole)
        photo = target.over(background)

        def judge(image: Tensor) -> Comparison:
            image = self._as_photographed(image, index, target)
            return compare(image, photo, target.mask, recipe.ssim_weight, True, recipe.squared_weight)

        rendering, comparison = learn(
            parameters,
            view_of(self.gaussians, target.camera),
            judge,
            instances=self._instances(counted=True),
            background=background,
            gain=self._exposure.log_gains[index].exp(),
            optimiser=optimiser,
            tally=Tally(recipe.overdraw_weight, recipe.faint, self._growth.statistics_at(time)),
            alpha_gradient=self._alpha_gradient(whole),
        )
        if time >= self._EXPOSE_FROM:
            with torch.no_grad():
                image = self._as_photographed(rendering.image, index, target)
                self._exposure.follow(index, replace(rendering, image=image), target)
        return comparison

    def _learn_virtual_view(
        self, view: Target, step: int, parameters: Parameters, optimiser: Adam | None
    ) -> Comparison:
        def judge(image: Tensor) -> Comparison:
            comparison = compare(image, view.rgb, view.mask, self.recipe.ssim_weight, with_gradient=True)
            assert comparison.gradient is not None
            comparison.gradient.mul_(_VIRTUAL_WEIGHT)
            return comparison

        assert view.trimap is not None
        background = self.targets.background_at(step, self.targets.index_at(step))
        return learn(
            parameters,
            view_of(self.gaussians, view.camera),
            judge,
            instances=self._instances(counted=False),
            background=background,
            gain=torch.ones_like(background),
            optimiser=optimiser,
            tally=Tally(),
            alpha_gradient=view.trimap * (-_COVERED_WEIGHT / view.trimap.numel()),
        )[1]

    def _background(self, step: int, index: int) -> Float[Tensor, "3"]:
        """The colour that a step on that photo draws the Gaussians over."""
        return self.targets.background_at(step, index)

    def _alpha_gradient(self, target: Target) -> Float[Tensor, "h w"] | None:
        """Of the loss that empties a backdrop and a masked region, and that fills the subject before a backdrop."""
        pixels = target.camera.width * target.camera.height
        gradient = None if target.trimap is None else target.trimap * (-_BACKDROP_WEIGHT / pixels)
        if target.mask is None or (gradient is None and not self.recipe.masked_weight):
            return gradient
        return torch.where(target.mask, 0.0 if gradient is None else gradient, self.recipe.masked_weight / pixels)

    def _apply_priors(self) -> None:
        self.gaussians.log_scales.clamp_(max=self._limits)
        if self.recipe.harmonics_prior:
            rate = self.recipe.harmonics_prior * self._adam.rates["sh"] / len(self.targets.photos)
            decay_harmonics(self.gaussians, _PRIORS_EVERY * rate)

    def _size_limits(self, shrinking: float = 0.0) -> Tensor:
        return size_limits(self.gaussians, self._cameras, self._growth.budget).maximum(
            self.gaussians.log_scales - shrinking
        )

    def _sized_steps(self) -> Tensor | None:
        return step_factors(self.gaussians) if self.recipe.sized_steps else None

    def _without_sky(self) -> AbstractContextManager[None]:
        """The sky would fill the gaps in the surfaces before it, and spoil their depths."""
        return hidden(self.gaussians, in_sky(self.gaussians, self._cameras, self._distance))

    def _compare_photos(self, time: float) -> None:
        with self._without_sky():
            self._consensus.update(self._scene(), self._exposure)
        if time < self.recipe.densify_until:
            self.gaussians.logit_opacities.masked_fill_(self._consensus.ghosts(self.gaussians), INVISIBLE)
        self.agree()

    # A stage that trains instances too overrides the rest.

    def _maintain(self, start: float, end: float) -> None:
        """What follows the Gaussians' Adam step."""
        if (progress := self._growth.round_due(start, end)) is not None:
            self.is_sound()
            sky = in_sky(self.gaussians, self._cameras, self._distance)
            self.gaussians = self._growth.densify(self.gaussians, self._adam, progress, sky)
            self._limits = self._size_limits(_SHRINKING)
            self._step_factors = self._sized_steps()
            self.agree()

    def _scene(self) -> Scene:
        """All that a step draws."""
        return self.gaussians

    def _instances(self, counted: bool) -> list[Instances]:
        """What is drawn beside the Gaussians. A view that is `counted` adds to their densification statistics."""
        return []

    def _as_photographed(self, image: Float[Tensor, "h w 3"], index: int, target: Target) -> Float[Tensor, "h w 3"]:
        """A step's render, less anything that it added on purpose."""
        return image

    def _also_trained(self) -> list[Tensor]:
        """The instances' tensors that get gradients."""
        return []

    def _statistics(self, time: float) -> list[Tensor]:
        """The densification statistics that a step adds to."""
        return [] if (statistics := self._growth.statistics_at(time)) is None else [statistics]
