"""Fused Adam."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from shared_cuda.arguments import Sink
from shared_cuda.backends import call, dense


@dataclass
class Adam:
    """Adam over named tensors, which its user holds and may replace between steps.

    Call `step` after `backward`, or hand it to `project`, whose backward pass then takes the step itself and
    never stores the gradients.
    """

    rates: dict[str, float]
    """A tensor that has no rate is left alone."""
    leading_rates: dict[str, float] = field(default_factory=dict)
    """Another rate for the first value along a tensor's last axis, such as the base colour among the harmonics."""
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-15
    idle_steps: int = 1
    """In the projection's own step, Gaussians that are out of view may take so many steps at once, and then rest.

    They have no gradient, so their momentum takes them as far as it would have. On a CPU, this saves memory traffic."""
    steps: int = 0
    moments: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """The running mean and mean square of each gradient, made as zeros at first use."""

    def step(self, parameters: dict[str, Tensor]) -> None:
        """Steps the tensors that have a gradient, and clears it."""
        constants = self.advance()
        for name, values in parameters.items():
            if values.grad is not None and name in self.rates:
                sink = self.sink(name, values, dense(values.grad))
                call("adam", values.device, values.detach(), max((1, *values.shape[-1:])), sink, constants)
            values.grad = None

    def advance(self) -> tuple[float, ...]:
        """Counts a step, and returns its constants for the kernel."""
        self.steps += 1
        epsilon = self.epsilon * math.sqrt(1 - self.betas[1] ** self.steps)
        return (*self.betas, epsilon, self.idle_steps, self.steps % self.idle_steps)

    def sink(self, name: str, values: Tensor, gradient: Tensor | None = None) -> Sink:
        """The current step for one tensor."""
        if name not in self.rates:
            return Sink()
        if name not in self.moments:
            self.moments[name] = (torch.zeros_like(values), torch.zeros_like(values))
        unbiased = math.sqrt(1 - self.betas[1] ** self.steps) / (1 - self.betas[0] ** self.steps)
        rate = self.rates[name]
        return Sink(gradient, *self.moments[name], rate * unbiased, self.leading_rates.get(name, rate) * unbiased)
