"""Fused L1 and SSIM."""

from __future__ import annotations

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
) -> Comparison:
    """Compares, with the loss `(1 - ssim_weight) * l1 + ssim_weight * (1 - ssim)`.

    `target` is float32 in [0, 1], or uint8. Where `mask` is False the picture counts as equal to it.
    """
    if image.ndim != 3 or image.shape[2] != 3 or image.shape != target.shape or image.numel() == 0:
        raise ValueError(f"expected two RGB pictures of one size, not {tuple(image.shape)} and {tuple(target.shape)}")
    height, width, _ = image.shape
    values = image.numel()
    windows = window_count(width, height)
    image, target = dense(image), dense(target)
    targets = (None, target) if target.dtype == torch.uint8 else (target, None)
    factors = ((1 - ssim_weight) / values, ssim_weight / max(1, windows))
    sums, gradient = image.new_empty(3), torch.empty_like(image) if with_gradient else None
    mask = None if mask is None else dense(mask)
    call("compare", image.device, width, height, image, *targets, mask, *factors, sums, gradient)
    l1, mse = (sums[:2] / values).unbind()
    ssim = sums[2] / windows if windows else torch.ones_like(l1)
    return Comparison(torch.lerp(l1, 1 - ssim, ssim_weight), l1, mse, ssim, gradient)


def window_count(width: int, height: int) -> int:
    """How many of SSIM's windows fit an RGB picture."""
    return 3 * max(0, height - _WINDOW + 1) * max(0, width - _WINDOW + 1)


def photometric_loss(
    image: Float[Tensor, "h w 3"],
    target: Shaped[Tensor, "h w 3"],
    mask: Bool[Tensor, "h w"] | None = None,
    ssim_weight: float = 0.2,
) -> Tensor:
    """The loss of `compare`, differentiable with respect to `image`."""
    return _Loss.apply(image, target, mask, ssim_weight)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, target: Tensor, mask: Tensor | None, ssim_weight: float) -> Tensor:
        comparison = compare(image, target, mask, ssim_weight, with_gradient=ctx.needs_input_grad[0])
        ctx.save_for_backward(comparison.gradient)
        return comparison.loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * d_loss, None, None, None
