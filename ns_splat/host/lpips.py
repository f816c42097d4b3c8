"""LPIPS as splatfacto reports it, where its network's weights can be had."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torchvision.models import AlexNet_Weights

from ns_splat.host.console import say

MIN_SIDE = 32


def load_lpips(device: torch.device) -> Callable[[Tensor, Tensor], float] | None:
    """A function of two (h, w, 3) pictures in [0, 1], or None if AlexNet is neither cached nor downloadable."""
    try:
        AlexNet_Weights.IMAGENET1K_V1.get_state_dict()  # First, as importing torchmetrics takes seconds.
    except OSError as error:
        place = f"{torch.hub.get_dir()}/checkpoints"
        advice = f"To get it, fetch {AlexNet_Weights.IMAGENET1K_V1.url} elsewhere and put it in {place}."
        say(f"LPIPS is left out, as its weights could not be fetched ({error}). {advice}")
        return None
    from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

    metric = LearnedPerceptualImagePatchSimilarity(normalize=True).to(device)
    return lambda a, b: float(metric(a.permute(2, 0, 1)[None], b.permute(2, 0, 1)[None]))
