"""L1 and SSIM through pytorch-msssim, as splatfacto has them."""

from __future__ import annotations

import torch
from pytorch_msssim import ssim
from torch import Tensor

from shared_cuda.arguments import Launch
from shared_cuda.loss import window_count


def compare(
    _: Launch,
    width: int,
    height: int,
    image: Tensor,
    target: Tensor | None,
    target_bytes: Tensor | None,
    mask: Tensor | None,
    l1_factor: float,
    square_factor: float,
    ssim_factor: float,
    sums: Tensor,
    gradient: Tensor | None,
) -> None:
    if target is None:
        assert target_bytes is not None
        target = target_bytes / 255
    with torch.inference_mode(False), torch.enable_grad():
        leaf = image.clone().requires_grad_(gradient is not None)
        target = target.clone()
        shown = leaf if mask is None else torch.where(mask[..., None].clone(), leaf, target)
        difference = shown - target
        windows = window_count(width, height)
        l1 = difference.abs().sum()
        squares = difference.square().sum()
        planes = (picture.permute(2, 0, 1)[None].contiguous() for picture in (shown, target))
        similarity = ssim(*planes, data_range=1.0) * windows if windows else torch.zeros_like(l1)
        if gradient is not None:
            (found,) = torch.autograd.grad(l1_factor * l1 + square_factor * squares - ssim_factor * similarity, leaf)
    sums.copy_(torch.stack([l1, squares, similarity]).detach())
    if gradient is not None:
        gradient.copy_(found)
