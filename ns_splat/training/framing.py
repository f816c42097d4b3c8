"""Whether a splat shows a capture's photos, and in which frame."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ns_splat.progress import working
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import render
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training.targets import Target

_PHOTOS = 12
_PIXELS = 128 * 96
_MIN_AGREEMENT = 0.3


@torch.no_grad()
def agreement(gaussians: Gaussians[Tensor], photos: Sequence[Photo], splat_from_capture: Similarity) -> float:
    """The correlation of renders and photos in their medium detail: near 1 if the splat fits, near 0 if not.

    It ignores exposure and the broad layout that any two pictures of a room share. Photos count by how much of them
    the splat covers, as it may be a crop.
    """
    sums = gaussians.means.new_zeros(3)
    for photo in evenly_spaced(photos, _PHOTOS):
        shrink = max(1.0, (photo.camera.width * photo.camera.height / _PIXELS) ** 0.5)
        target = Target.of(photo, gaussians.means.device, shrink)
        rendering = render(gaussians, target.camera.transformed(splat_from_capture))
        weight = (rendering.alpha > 0.5).float() * (1 if target.mask is None else target.mask)
        colours = rendering.image / rendering.alpha.clamp_min(0.5)[..., None]
        ours, theirs = _detail(colours.clamp(0, 1), weight), _detail(target.rgb / 255, weight)
        sums += torch.stack([(ours * theirs).sum(), ours.square().sum(), theirs.square().sum()])
    return float(sums[0] / (sums[1] * sums[2]).sqrt().clamp_min(1e-12))


@working("Checking the splat against the photos")
def find_frame(
    gaussians: Gaussians[Tensor], photos: Sequence[Photo], candidates: Sequence[Similarity]
) -> Similarity | None:
    """The `capture_from_splat` among the candidates that fits the photos best, or None if none does."""
    agreements = [agreement(gaussians, photos, candidate.inverse()) for candidate in candidates]
    return candidates[int(np.argmax(agreements))] if max(agreements) >= _MIN_AGREEMENT else None


def _detail(image: Tensor, weight: Tensor) -> Tensor:
    """A narrow blur less a wide one, both over the pixels that have weight."""
    planes = torch.cat([image * weight[..., None], weight[..., None]], dim=2).permute(2, 0, 1)

    def blurred(radius: int) -> Tensor:
        padded = torch.nn.functional.pad(planes, (radius,) * 4)
        sums = torch.nn.functional.avg_pool2d(padded, 2 * radius + 1, stride=1)
        return sums[:3] / sums[3].clamp_min(1e-6)

    return (blurred(1) - blurred(5)) * weight
