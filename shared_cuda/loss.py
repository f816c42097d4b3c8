"""Fused L1 and SSIM."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from shared_cuda.backends import call, dense

_WINDOW = 11


@dataclass(frozen=True)
class Comparison:
    """How a picture differs from its target. The figures are means, as scalar tensors on the picture's device."""

    loss: Tensor
    l1: Tensor
    mse: Tensor
    ssim: Tensor
    """Over the 11x11 windows that fit the picture, and 1 if none does."""
    gradient: Float[Tensor, "h w 3"] | None
    """Of the loss. Passing it to `image.backward` saves autograd a copy of the picture."""


def compare(
    image: Float[Tensor, "h w 3"],
    target: Shaped[Tensor, "h w 3"],
    mask: Bool[Tensor, "h w"] | None = None,
    ssim_weight: float = 0.2,
    with_gradient: bool = False,
    squared_weight: float = 0.0,
) -> Comparison:
    """Compares, with the loss `(1 - ssim_weight) * l1 + ssim_weight * (1 - ssim) + squared_weight * mse`.

    `target` is float32 in [0, 1], or uint8. Where `mask` is False the picture counts as equal to it.
    """
    if image.ndim != 3 or image.shape[2] != 3 or image.shape != target.shape or image.numel() == 0:
        raise ValueError(f"expected two RGB pictures of one size, not {tuple(image.shape)} and {tuple(target.shape)}")
    height, width, _ = image.shape
    image = dense(image)
    target = dense(target)
    targets = (None, target) if target.dtype == torch.uint8 else (target, None)
    factors, offsets, matrix = _means_from_sums(width, height, ssim_weight, squared_weight, image.device)
    sums = image.new_empty(3)
    gradient = torch.empty_like(image) if with_gradient else None
    call("compare", image.device, width, height, image, *targets, dense(mask), *factors, sums, gradient)
    loss, l1, mse, ssim = (offsets + (matrix * sums).sum(dim=1)).unbind()  # Autocast would overflow a product.
    return Comparison(loss, l1, mse, ssim, gradient)


@functools.lru_cache
def _means_from_sums(
    width: int, height: int, ssim_weight: float, squared_weight: float, device: torch.device
) -> tuple[tuple[float, float, float], Float[Tensor, "4"], Float[Tensor, "4 3"]]:
    """The factors of the kernel's sums in the loss, and the affine map from those sums to the figures."""
    windows = window_count(width, height)
    per_value = 1 / (3 * width * height)
    per_window = 1 / max(1, windows)
    l1 = (1 - ssim_weight) * per_value
    squares = squared_weight * per_value
    ssim = ssim_weight * per_window
    offsets = [ssim_weight, 0, 0, 0] if windows else [0, 0, 0, 1]
    matrix = [[l1, squares, -ssim], [per_value, 0, 0], [0, per_value, 0], [0, 0, per_window]]
    as_tensor = functools.partial(torch.tensor, dtype=torch.float32, device=device)
    return (l1, squares, ssim), as_tensor(offsets), as_tensor(matrix)


def window_count(width: int, height: int) -> int:
    """How many of SSIM's windows fit an RGB picture."""
    return 3 * max(0, height - _WINDOW + 1) * max(0, width - _WINDOW + 1)


def photometric_loss(
    image: Float[Tensor, "h w 3"],
    target: Shaped[Tensor, "h w 3"],
    mask: Bool[Tensor, "h w"] | None = None,
    ssim_weight: float = 0.2,
    squared_weight: float = 0.0,
) -> Tensor:
    """The loss of `compare`, differentiable with respect to `image`."""
    return _Loss.apply(image, target, mask, ssim_weight, squared_weight)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, image: Tensor, target: Tensor, mask: Tensor | None, ssim_weight: float, squared_weight: float
    ) -> Tensor:
        comparison = compare(image, target, mask, ssim_weight, ctx.needs_input_grad[0], squared_weight)
        ctx.save_for_backward(comparison.gradient)
        return comparison.loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * d_loss, None, None, None, None
