"""Every object in a picture, from as few of SAM's prompts as will do."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from ns_splat.vision.sam import Sam

_BATCH = 8
_CONFIDENT, _STABLE, _SAME = 0.7, 0.75, 0.75
_DOUBTFUL = 0.1, 0.6, 0.9  # The same three, for `doubtful`.
_AREAS = (0.001, 0.4)  # of the picture


def segments(
    sam: Sam,
    picture: Float[Tensor, "h w 3"],
    prompts: int = 32,
    interest: Float[Tensor, "h w"] | None = None,
    doubtful: bool = False,
) -> Bool[Tensor, "m h w"]:
    """Masks that may nest, as a chair and its seat do, most confident first.

    Prompts are drawn by `interest`, which by default is local contrast, and avoid what has been found. SAM is surer of
    parts than of whole objects, so a caller that checks the masks in other ways wants the `doubtful` ones too.
    """
    confident, stable, same = _DOUBTFUL if doubtful else (_CONFIDENT, _STABLE, _SAME)
    prompted, side = sam.look(picture), 64
    if interest is None:
        grey = picture.mean(dim=2)[None]
        interest = (grey - F.avg_pool2d(grey, 9, 1, 4, count_include_pad=False)).abs().sqrt()[0]
    chances = F.adaptive_avg_pool2d(interest[None], side).flatten().cpu() + 1e-9
    grid = torch.cartesian_prod(*[(torch.arange(side) + 0.5) / side] * 2).flip(1)
    random, logits, scores = torch.Generator().manual_seed(0), [], []
    for _ in range(max(1, prompts // _BATCH)):
        points = grid[:0]
        for _ in range(_BATCH):
            point = grid[torch.multinomial(chances, 1, generator=random)]
            chances *= 1 - 0.95 * torch.exp(-(grid - point).square().sum(dim=1) / 0.06**2)
            points = torch.cat([points, point])
        found, sure = (tensor.flatten(0, 1) for tensor in prompted(points))
        sure_area, area, loose_area = ((found > level).float().mean(dim=(1, 2)) for level in (1, 0, -1))
        good = (sure > _CONFIDENT) & (sure_area > _STABLE * loose_area) & (area > _AREAS[0])
        inside = F.adaptive_avg_pool2d((found[good, None] > 0).float(), side).flatten(1).cpu()
        chances *= 1 - 0.9 * inside.sum(dim=0).clamp(max=1)
        kept = (sure > confident) & (sure_area > stable * loose_area) & (area > _AREAS[0]) & (area < _AREAS[1])
        logits.append(found[kept])
        scores.append(sure[kept])
    ranked = torch.cat(logits)[torch.cat(scores).argsort(descending=True)]
    return at_size(ranked[_distinct(ranked > 0, same)], picture)


def at_size(logits: Float[Tensor, "m s s"], picture: Float[Tensor, "h w 3"]) -> Bool[Tensor, "m h w"]:
    return F.interpolate(logits[:, None], picture.shape[:2], mode="bilinear")[:, 0] > 0


def at_edge(masks: Bool[Tensor, "m h w"]) -> Bool[Tensor, " m"]:
    """Which reach the picture's edge, and so may be cut by it."""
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
