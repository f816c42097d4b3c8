"""LPIPS as splatfacto reports it, where its network's weights can be had."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ns_splat.host.console import say

MIN_SIDE = 32


def load_lpips(device: torch.device) -> Callable[[Tensor, Tensor], float] | None:
    """A function of two (h, w, 3) pictures in [0, 1], or None if AlexNet is neither cached nor downloadable."""
    from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

    try:
        metric = LearnedPerceptualImagePatchSimilarity(normalize=True).to(device)
    except OSError as error:
        say(f"LPIPS is left out, as its weights could not be fetched: {error}")
        return None
    return lambda a, b: float(metric(a.permute(2, 0, 1)[None], b.permute(2, 0, 1)[None]))
