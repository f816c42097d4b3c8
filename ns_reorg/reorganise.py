"""ReorgGS: the same distribution in space, as a set of Gaussians that is easier to optimise."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ns_reorg.covariance import local_covariances
from ns_reorg.sampling import sample_centres
from ns_splat.progress import working
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.shapes import factored
from shared_cuda import morton_order, nearest


@working("Reorganising")
@torch.no_grad()
def reorganise(
    gaussians: Gaussians[Tensor],
    count: int | None = None,
    neighbours: int = 20,
    opacity: float = 0.01,
    seed: int = 0,
    weights: Tensor | None = None,
) -> Gaussians[Tensor]:
    """The paper's `count` new, faint Gaussians (by default as many as before), drawn by opacity or by `weights`."""
    count = len(gaussians) if count is None else count
    weights = gaussians.logit_opacities.sigmoid() if weights is None else weights
    centres = sample_centres(gaussians, weights, count, torch.Generator().manual_seed(seed))
    centres = centres[morton_order(centres)]
    log_scales, wxyz = factored(local_covariances(centres, neighbours))
    sh = gaussians.sh[nearest(gaussians.means, centres, 1)[1][:, 0]]
    logits = centres.new_full((count,), opacity).logit()
    return replace(gaussians, means=centres, log_scales=log_scales, wxyz=wxyz, logit_opacities=logits, sh=sh)
