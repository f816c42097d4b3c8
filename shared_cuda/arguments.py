"""The records that the kernels take as arguments. csrc/bindings.cpp reads their fields by name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from shared_cuda import memory

MAX_SIDE = 1 << 15


class Parameters(NamedTuple):
    """The Gaussians in float32, as splat files store them: the kernels apply the activations."""

    means: Float[Tensor, "n 3"]
    log_scales: Float[Tensor, "n 3"]
    wxyz: Float[Tensor, "n 4"]
    logit_opacities: Float[Tensor, " n"]
    sh: Float[Tensor, "n 3 k"]


@dataclass(frozen=True, eq=False)
class View:
    """A pinhole camera with OpenCV axes. The first pixel's centre is at (0.5, 0.5)."""

    camera_from_world: Float[Tensor, "3 4"]
    """May hold a uniform scale, and may require a gradient."""
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    near: float = 0.0
    """Gaussians whose centres are no deeper than this are not drawn."""
    antialiased: bool = False

    def __post_init__(self) -> None:
        if not (0 < self.width <= MAX_SIDE and 0 < self.height <= MAX_SIDE):
            raise ValueError(f"a picture's sides must be 1 to {MAX_SIDE} pixels, not {self.width}x{self.height}")
        if not (self.fx > 0 and self.fy > 0 and self.near >= 0):
            raise ValueError("focal lengths must be positive, and the near plane must not be negative")


class Planes(NamedTuple):
    """Rows of one value per Gaussian: float32, or int16 or int8 with a step for each row. Only floats get gradients."""

    values: Tensor
    steps: Tensor | None = None

    def decoded(self) -> Tensor:
        return self.values if self.steps is None else self.values * self.steps[..., None]


@dataclass(frozen=True)
class Sink:
    """Where a kernel sends one parameter's gradient."""

    gradient: Tensor | None = None
    mean: Tensor | None = None
    square: Tensor | None = None
    rate: float = 0.0
    leading_rate: float = 0.0


@dataclass(frozen=True)
class Launch:
    """Where one kernel call runs."""

    device: torch.device
    threads: int
    stream: int

    def allocate(self, size: int) -> torch.Tensor:
        return memory.empty((size,), self.device, torch.uint8)
