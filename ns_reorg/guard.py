"""Whether a rebuilt splat is better than its input, judged without the held-out photos."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ns_splat.new_views import new_views, predicted_psnr
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.training import scoring

_VIEWS = 128
_FEWEST_VIEWS = 8


@dataclass(frozen=True)
class Gain:
    decibels: float
    uncertainty: float
    """The standard error of `decibels`, from the spread among the views."""
    where: str
    """What it was measured on, as the end of a sentence."""


def predicted_gain(before: Gaussians[Tensor], after: Gaussians[Tensor], photos: Sequence[Photo]) -> Gain:
    """By how much `after` beats `before` in new views. Photos that share too few surfaces can only judge their own."""
    views = new_views([before, after], photos, _VIEWS)
    if len(views) < _FEWEST_VIEWS:
        return Gain(scoring.psnr(after, photos) - scoring.psnr(before, photos), 0.0, "on the training photos")
    gains = np.array([predicted_psnr(after, [view]) - predicted_psnr(before, [view]) for view in views])
    weights = np.array([float(view.mask.sum()) for view in views])
    weights /= weights.sum()
    mean = float(weights @ gains)
    return Gain(mean, float(np.linalg.norm(weights * (gains - mean))), "in new views, as the photos predict them")
