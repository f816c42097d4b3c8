"""The part of the background that is trained with the instances, and the part that stays as it is.

Once the repeats are shared, the background is most of a file and of a frame. So it is merged into fewer Gaussians and
trained again, if it has Gaussians to spare. Otherwise only what lies close to a copy is trained: the rest would only
fit these photos more closely, and other views less.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.spatial import KDTree
from torch import Tensor

from ns_instgs.templates.trainable import TrainableTemplate
from ns_splat.scene.blocks import together
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.shrinking import MergeTree
from ns_splat.training import scoring
from ns_splat.training.unseen import out_of_sight

_AROUND = 0.3  # The background within this many of an object's radii is close to it.
_SHARES = (0.3, 0.4, 0.55, 0.75)  # The sizes that are tried, as shares of the background in sight.
_RECOVERED = 1.75  # The dB that a merging may lose on the training photos: overfitting, and what training regains.
_PHOTOS = 8  # on which that is measured


@dataclass(frozen=True, eq=False)
class Background:
    trained: Gaussians[Tensor]
    fixed: Gaussians[Tensor]
    merged: bool = False
    """Whether `trained` is a merging of all that the photos show."""


def fixed_background(before: Gaussians[Tensor], shared: Sequence[TrainableTemplate]) -> Background:
    """All that belongs to no copy, with nothing to train."""
    plain = before[_plain(before, shared)]
    return Background(plain[:0].map(Tensor.clone), plain)


def whole_background(before: Gaussians[Tensor], shared: Sequence[TrainableTemplate]) -> Background:
    """All that belongs to no copy. What the copies left behind, and what they stand on, is trained."""
    plain = _plain(before, shared)
    close = _close(before, shared)
    return Background(before[plain & close], before[plain & ~close])


def lean_background(
    before: Gaussians[Tensor],
    shared: Sequence[TrainableTemplate],
    photos: Sequence[Photo],
    seen: Float[Tensor, " n"],
    share: float | None = None,
) -> Background:
    """The background merged to `share` of its Gaussians, or by default as far as training can make up for.

    `seen` is each Gaussian's blend weight in the photos. What no photo shows is kept as it is.
    """
    plain = _plain(before, shared)
    rows = plain & ~out_of_sight(before, photos)
    if share == 1 or not rows.any():
        return whole_background(before, shared)
    tree = MergeTree(before[rows].numpy(), seen[rows].numpy(force=True))
    some = evenly_spaced(photos, _PHOTOS)
    least_psnr = scoring.psnr(before, some) - _RECOVERED
    for tried in _SHARES if share is None else [share]:
        fewer = tree.cut(max(1, round(tried * int(rows.sum())))).to(seen.device)
        if share is not None or scoring.psnr(together(fewer, before[~rows]), some) >= least_psnr:
            return Background(fewer, before[plain & ~rows], merged=True)
    return whole_background(before, shared)


def _plain(gaussians: Gaussians[Tensor], shared: Sequence[TrainableTemplate]) -> Bool[Tensor, " n"]:
    plain = torch.ones_like(gaussians.logit_opacities, dtype=torch.bool)
    for each in shared:
        plain[torch.cat(each.rows)] = False
    return plain


def _close(gaussians: Gaussians[Tensor], shared: Sequence[TrainableTemplate]) -> Bool[Tensor, " n"]:
    means = gaussians.means.numpy(force=True)
    close = np.zeros(len(gaussians), bool)
    for each in shared:
        members = np.concatenate([sample(means[rows.numpy(force=True)]) for rows in each.rows])
        reach = _AROUND * each.radius * each.scale
        close |= np.isfinite(KDTree(members).query(means, distance_upper_bound=reach)[0])
    return torch.from_numpy(close).to(gaussians.means.device)
