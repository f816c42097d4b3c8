"""Merging for a splat on a device, guided by what its photos show."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import shown_weights
from ns_splat.shrinking import merged


def merged_down(gaussians: Gaussians[Tensor], count: int, photos: Sequence[Photo] = ()) -> Gaussians[Tensor]:
    """At most `count` Gaussians. With photos, those that they show least are merged first."""
    shown = shown_weights(gaussians, photos).numpy(force=True) if photos else None
    return merged(gaussians.numpy(), count, shown).to(gaussians.means.device)
