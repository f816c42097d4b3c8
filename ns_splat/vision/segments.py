"""Every object in a picture, from as few of SAM's prompts as will do."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from ns_splat.vision.sam import Sam

_BATCH = 8  # Prompts that are decoded together.
_GRID = 64  # Prompts lie on a grid with this many points a side.


@dataclass(frozen=True)
class MaskFilter:
    """Which of SAM's masks are kept."""

    min_score: float = 0.7
    """The IoU with the object that SAM predicts."""
    min_stability: float = 0.75
    """The area where the logits exceed 1, over that where they exceed -1. Vague outlines score low."""
    duplicate_iou: float = 0.75
    """A mask that overlaps a surer one by more than this repeats it."""
    min_area: float = 0.001
    """As a share of the picture. Smaller masks are specks."""
    max_area: float = 0.4
    """As a share of the picture. Larger masks are floors and walls."""


SURE = MaskFilter()
DOUBTFUL = MaskFilter(min_score=0.1, min_stability=0.6, duplicate_iou=0.9)
"""SAM is surer of parts than of whole objects, so a caller that checks masks in other ways wants these too."""


def segments(
    sam: Sam,
    picture: Float[Tensor, "h w 3"],
    prompts: int = 32,
    interest: Float[Tensor, "h w"] | None = None,
    doubtful: bool = False,
) -> Bool[Tensor, "m h w"]:
    """Masks that may nest, as a chair and its seat do, most confident first.

    Prompts are drawn by `interest`, which by default is local contrast, and avoid what has been found.
    """
    wanted = DOUBTFUL if doubtful else SURE
    prompted = sam.look(picture)
    if interest is None:
        grey = picture.mean(dim=2)[None]
        interest = (grey - F.avg_pool2d(grey, 9, 1, 4, count_include_pad=False)).abs().sqrt()[0]
    chances = F.adaptive_avg_pool2d(interest[None], _GRID).flatten().cpu() + 1e-9
    grid = torch.cartesian_prod(*[(torch.arange(_GRID) + 0.5) / _GRID] * 2).flip(1)
    random = torch.Generator().manual_seed(0)
    logits = []
    scores = []
    for _ in range(max(1, prompts // _BATCH)):
        points = grid[:0]
        for _ in range(_BATCH):
            point = grid[torch.multinomial(chances, 1, generator=random)]
            chances *= 1 - 0.95 * torch.exp(-(grid - point).square().sum(dim=1) / 0.06**2)
            points = torch.cat([points, point])
        found, sure = (tensor.flatten(0, 1) for tensor in prompted(points))
        sure_area, area, loose_area = ((found > level).float().mean(dim=(1, 2)) for level in (1, 0, -1))
        good = (sure > SURE.min_score) & (sure_area > SURE.min_stability * loose_area) & (area > SURE.min_area)
        inside = F.adaptive_avg_pool2d((found[good, None] > 0).float(), _GRID).flatten(1).cpu()
        chances *= 1 - 0.9 * inside.sum(dim=0).clamp(max=1)
        kept = (sure > wanted.min_score) & (sure_area > wanted.min_stability * loose_area)
        kept &= (area > wanted.min_area) & (area < wanted.max_area)
        logits.append(found[kept])
        scores.append(sure[kept])
    ranked = torch.cat(logits)[torch.cat(scores).argsort(descending=True)]
    return at_size(ranked[_distinct(ranked > 0, wanted.duplicate_iou)], picture)


def at_size(logits: Float[Tensor, "m s s"], picture: Float[Tensor, "h w 3"]) -> Bool[Tensor, "m h w"]:
    return F.interpolate(logits[:, None], picture.shape[:2], mode="bilinear")[:, 0] > 0


def at_edge(masks: Bool[Tensor, "m h w"]) -> Bool[Tensor, " m"]:
    """Which masks reach the picture's edge, and so may be cut by it."""
    return torch.cat([masks[:, [0, -1]].flatten(1), masks[..., [0, -1]].flatten(1)], dim=1).any(dim=1)


def _distinct(masks: Bool[Tensor, "m s s"], overlap: float) -> list[int]:
    flat = masks.flatten(1).float()
    shared = (flat @ flat.T).cpu()
    same = shared / (shared.diag() + shared.diag()[:, None] - shared) > overlap
    kept: list[int] = []
    for index in range(len(masks)):
        if not same[index, kept].any():
            kept.append(index)
    return kept
