"""ReorgGS: the same distribution in space, as a set of Gaussians that is easier to optimise."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ns_reorg.covariance import local_covariances
from ns_reorg.sampling import points_in, sample_centres
from ns_splat.progress import working
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.shapes import factored
from ns_splat.training.densify import picked
from shared_cuda import morton_order, nearest

_REDRAWN_OPACITY = 0.3
_SCATTER = 0.8  # How far siblings spread within their parent, as a share of a random draw from it.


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


@working("Reorganising")
@torch.no_grad()
def redraw(gaussians: Gaussians[Tensor], count: int, seed: int = 0) -> Gaussians[Tensor]:
    """Our way to `count` new, faint Gaussians. Each keeps the colours and the shape of the one that it was drawn from.

    The draws are evenly spaced along a curve through space, so no place gets a clump or a hole by chance. Siblings
    scatter within their parent, and an only child stays where it was.
    """
    order = morton_order(gaussians.means)
    draws = (torch.arange(count, dtype=torch.float64) + 0.5) / count
    parents = order[picked(gaussians.logit_opacities.sigmoid()[order], draws)]
    new = gaussians[parents]
    siblings = parents.bincount()[parents, None]
    new.means.lerp_(points_in(new, torch.Generator().manual_seed(seed)), _SCATTER * (1 - 1 / siblings).sqrt())
    new.log_scales.sub_(siblings.log() / 4)  # Siblings overlap, and share the area in part.
    new.logit_opacities.fill_(_REDRAWN_OPACITY).logit_()
    return new
