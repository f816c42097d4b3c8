"""The parts of a splat that the photos do not show, and that training could therefore only lose."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from jaxtyping import Bool
from torch import Tensor

from ns_splat.progress import working
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import shown_weights
from shared_cuda import nearest

_SEEN = 0.1  # pixels of blend weight, over all photos
_NEAR = 3.0  # deviations
_VISIBLE = -5.5  # The logit of 1/255. Fainter Gaussians show from nowhere.


@torch.no_grad()
def out_of_sight(gaussians: Gaussians[Tensor], photos: Sequence[Photo]) -> Bool[Tensor, " n"]:
    """Gaussians that no photo shows, but for those buried in a surface that one does."""
    seen = shown_weights(gaussians, photos) > _SEEN
    if not seen.any():
        return seen
    gaps = nearest(gaussians.means[seen], gaussians.means[~seen], 1)[0][:, 0]
    hidden = ~seen
    hidden[~seen] = gaps > _NEAR * gaussians.log_scales[~seen].amax(dim=1).exp()
    return hidden & (gaussians.logit_opacities > _VISIBLE)


@working("Finding what the photos show")
def set_aside(gaussians: Gaussians[Tensor], photos: Sequence[Photo], budget: int) -> tuple[Gaussians[Tensor], ...]:
    """Those to train, and those to keep as they are. A smaller budget thins the latter by the same share."""
    hidden = out_of_sight(gaussians, photos)
    spared = gaussians[hidden]
    importance = spared.logit_opacities.sigmoid().log() + spared.log_scales.topk(2, dim=1).values.sum(dim=1)
    kept = importance.topk(min(len(spared), len(spared) * budget // len(gaussians))).indices
    return gaussians[~hidden], spared[kept.sort().values]
