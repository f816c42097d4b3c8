"""Footprints to pictures, and pictures back onto Gaussians."""

from __future__ import annotations

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from shared_cuda.backends import call, dense


def blend(
    footprints: Float[Tensor, "n 8"],
    features: Float[Tensor, "n c"],
    width: int,
    height: int,
    background: Float[Tensor, " c"] | None = None,
) -> tuple[Float[Tensor, "h w c"], Float[Tensor, "h w"]]:
    """The features composited nearest first over the background (zero by default), and alpha."""
    behind = features.new_zeros(features.shape[1]) if background is None else background
    return _Blend.apply(footprints, features, behind, width, height)


def lift_footprints(footprints: Float[Tensor, "n 8"], values: Float[Tensor, "h w c"]) -> Float[Tensor, "n c"]:
    """Each Gaussian's sum over the pixels of its blend weight times `values`: the transpose of `blend`."""
    height, width, channels = values.shape
    no_features = footprints.new_empty(len(footprints), 0)
    _, _, trace = _composite(footprints, no_features, footprints.new_empty(0), width, height)
    sums = footprints.new_empty(len(footprints), channels)
    call("lift", footprints.device, trace, dense(footprints), dense(values), sums)
    return sums


def _composite(
    footprints: Tensor, features: Tensor, background: Tensor, width: int, height: int
) -> tuple[Tensor, Tensor, list[Tensor]]:
    image, alpha = features.new_empty(height, width, features.shape[1]), features.new_empty(height, width)
    trace = call("blend", features.device, dense(footprints), dense(features), dense(background), image, alpha)
    return image, alpha, trace


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, footprints: Tensor, features: Tensor, background: Tensor, width: int, height: int
    ) -> tuple[Tensor, Tensor]:
        image, alpha, trace = _composite(footprints, features, background, width, height)
        ctx.save_for_backward(footprints, features, image, alpha, *trace)
        ctx.set_materialize_grads(False)
        return image, alpha

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_image: Tensor | None, d_alpha: Tensor | None) -> tuple[Tensor | None, ...]:
        footprints, features, image, alpha, *trace = map(dense, ctx.saved_tensors)
        d_image = torch.zeros_like(image) if d_image is None else dense(d_image)
        d_alpha = None if d_alpha is None else dense(d_alpha)
        d_footprints, d_features = torch.empty_like(footprints), torch.empty_like(features)
        inputs = (trace, footprints, features, image, alpha, d_image, d_alpha)
        call("blend_backward", image.device, *inputs, d_footprints, d_features)
        d_background = torch.einsum("hw,hwc->c", 1 - alpha, d_image) if ctx.needs_input_grad[2] else None
        return d_footprints, d_features, d_background, None, None
