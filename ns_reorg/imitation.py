"""The step that tunes merged Gaussians to look like those that they were merged from."""

from __future__ import annotations

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.scene import extent
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import parameters_of, render, view_of
from shared_cuda import Adam, Comparison, Tally, learn, upload

_RATES = {"means": 0.009, "log_scales": 0.012, "wxyz": 0.003, "logit_opacities": 0.06, "sh": 0.002}
"""For a Gaussian of typical size, which is also the unit of the means' rate."""
_COLOUR_RATE = 0.008
_BETAS = (0.9, 0.99)
_WARM_UP = 0.05  # The share of the steps in which the rates rise. Adam's first steps are blind to a gradient's size.
_LEAST_PACE = 0.1


class Imitation:
    """Trains `small` in place on renders of `original`, by their squared difference.

    Each step has a background of its own, so that alpha must match as well as colour.
    """

    def __init__(self, small: Gaussians[Tensor], original: Gaussians[Tensor], rounded: bool = False) -> None:
        """If `small` is `rounded` for a file, its positions and its higher SH bands stay as they are."""
        self.small = small
        self.original = original
        self.adam = Adam({}, betas=_BETAS)
        self._rounded = rounded
        self._unit = extent.typical_size(original.map(extent.sample).numpy()) * math.sqrt(len(original) / len(small))
        # The less was merged, the nearer the start is to the optimum.
        self._pace = max(_LEAST_PACE, (1 - len(small) / len(original)) ** 2)

    def step(self, camera: Camera, progress: float, random: np.random.Generator) -> Comparison:
        """`progress` runs from 0 to 1."""
        small = self.small
        self._set_rates(progress)
        background = upload(random.integers(2, size=3).astype(np.float32), small.means.device)
        with torch.no_grad():
            truth = render(self.original, camera, background).image
        factors = self._rate_factors()
        before = {name: getattr(small, name).clone() for name in factors}
        _, comparison = learn(
            parameters_of(small),
            view_of(small, camera),
            lambda image: _squared_difference(image, truth),
            background=background,
            gain=torch.ones_like(background),
            optimiser=self.adam,
            tally=Tally(),
        )
        for name, factor in factors.items():
            getattr(small, name).sub_(before[name]).mul_(factor).add_(before[name])
        return comparison

    def _set_rates(self, progress: float) -> None:
        factor = self._pace * min(1.0, (progress + 0.01) / _WARM_UP) * (1 + math.cos(math.pi * progress)) / 2
        rates = {name: factor * rate for name, rate in _RATES.items()}
        rates["means"] *= self._unit
        if self._rounded:
            del rates["means"]
            rates["sh"] = 0.0
        self.adam.rates = rates
        self.adam.leading_rates = {"sh": factor * _COLOUR_RATE}

    def _rate_factors(self) -> dict[str, Tensor]:
        """Each Gaussian's factor on Adam's step. A large one may move farther, but its noise covers more pixels."""
        x, y, z = self.small.log_scales.unbind(dim=1)
        log_widths = (x + y + z - x.minimum(y).minimum(z)) / 2
        roots = log_widths.sub_(math.log(self._unit)).mul_(0.5).exp_()[:, None]
        damping = roots.clamp(min=1).reciprocal_()
        factors = {"means": roots, "log_scales": damping, "wxyz": damping, "logit_opacities": damping[:, 0]}
        return {name: factor for name, factor in factors.items() if name in self.adam.rates}


def _squared_difference(image: Float[Tensor, "h w 3"], truth: Float[Tensor, "h w 3"]) -> Comparison:
    """L1 and SSIM are no part of this loss, and are not worked out."""
    difference = image.detach() - truth
    mse = difference.square().mean()
    return Comparison(mse, torch.zeros_like(mse), mse, torch.ones_like(mse), difference.mul_(2 / difference.numel()))
