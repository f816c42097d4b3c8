"""Fewer Gaussians, chosen by what the photos show."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import shown_weights
from ns_splat.training.unseen import set_aside


def trimmed(gaussians: Gaussians[Tensor], count: int, photos: Sequence[Photo]) -> Gaussians[Tensor]:
    """Without the least visible. Parts that no photo shows lose the same share as the others."""
    shown, spared = set_aside(gaussians, photos, count)
    return together(most_visible(shown, count - len(spared), photos), spared)


def most_visible(gaussians: Gaussians[Tensor], count: int, photos: Sequence[Photo]) -> Gaussians[Tensor]:
    """The `count` Gaussians that the photos show most, in their order."""
    weights = shown_weights(gaussians, photos)
    return gaussians[weights.topk(min(count, len(weights))).indices.sort().values]
