"""Footprints to pictures, and pictures back onto Gaussians."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from shared_cuda.backends import call, dense
from shared_cuda.memory import empty


def blend(
    footprints: Float[Tensor, "n 8"],
    features: Float[Tensor, "n c"],
    width: int,
    height: int,
    background: Float[Tensor, " c"] | None = None,
    gain: Float[Tensor, " c"] | None = None,
) -> tuple[Float[Tensor, "h w c"], Float[Tensor, "h w"]]:
    """The features times `gain`, composited nearest first over the background (zero by default), and alpha."""
    if gain is not None and gain.requires_grad:  # The kernels give it no gradient.
        features = features * gain
        gain = None
    inputs = (footprints, features, background)
    if torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in inputs):
        return _Blend.apply(footprints, features, width, height, background, gain)
    made, _ = composite(footprints, features, width, height, background, gain, traced=False)
    return made.image, made.alpha


def lift_footprints(footprints: Float[Tensor, "n 8"], values: Float[Tensor, "h w c"]) -> Float[Tensor, "n c"]:
    """Each Gaussian's sum over the pixels of its blend weight times `values`: the transpose of `blend`."""
    height, width, channels = values.shape
    _, trace = composite(footprints, footprints.new_empty(len(footprints), 0), width, height)
    sums = footprints.new_empty(len(footprints), channels)
    call("lift", footprints.device, trace, dense(footprints), dense(values), sums)
    return sums


class Composite(NamedTuple):
    """What went into a picture and what came out, as the backward pass needs them."""

    footprints: Tensor
    features: Tensor
    gain: Tensor | None
    image: Tensor
    alpha: Tensor

    def gradients(
        self, trace: list[Tensor], d_image: Tensor, d_alpha: Tensor | None = None, absgrad: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Of the footprints and of the features. Without `absgrad`, that column may be left at zero."""
        found = empty(self.footprints.shape, d_image.device), empty(self.features.shape, d_image.device)
        call("blend_backward", d_image.device, trace, *self, dense(d_image), dense(d_alpha), absgrad, *found)
        return found


def composite(
    footprints: Tensor,
    features: Tensor,
    width: int,
    height: int,
    background: Tensor | None = None,
    gain: Tensor | None = None,
    traced: bool = True,
) -> tuple[Composite, list[Tensor]]:
    """`blend` without autograd, and the trace that the kernel left for its backward pass if `traced`."""
    channels = features.shape[1]
    inputs = (dense(footprints), dense(features), dense(gain))
    behind = features.new_zeros(channels) if background is None else dense(background)
    image = features.new_empty(height, width, channels)
    alpha = features.new_empty(height, width)
    return Composite(*inputs, image, alpha), call("blend", image.device, *inputs, behind, image, alpha, traced)


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, footprints: Tensor, features: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
        made, trace = composite(footprints, features, *others)
        ctx.save_for_backward(*made, *trace)
        ctx.set_materialize_grads(False)
        return made.image, made.alpha

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_image: Tensor | None, d_alpha: Tensor | None) -> tuple[Tensor | None, ...]:
        footprints, features, gain, image, alpha, *trace = map(dense, ctx.saved_tensors)
        d_image = torch.zeros_like(image) if d_image is None else d_image
        gradients = Composite(footprints, features, gain, image, alpha).gradients(trace, d_image, d_alpha)
        d_background = torch.einsum("hw,hwc->c", 1 - alpha, d_image) if ctx.needs_input_grad[4] else None
        return *gradients, None, None, d_background, None
