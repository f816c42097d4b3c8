"""What a merge is trained on: each part's photos, or else its own renders, where no other part knows better."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ns_graphreg.union import Placed
from ns_splat.files.spilling import spilled
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import parameters_of, view_of
from ns_splat.scene.stand_ins import rendered_photos, split
from ns_splat.scene.subsample import subsampled
from shared_cuda import rasterise

_SHRINK = 4
_SOME = 4000  # Gaussians, which tell whether a part is in view.
_RIVALS = 3  # The parts that a view is compared with, however many there are.
_FINER, _FAR_FINER = 0.4, 1.2  # differences of log size
_MOSTLY = 0.4
_MARGIN = 0.1  # of log depth


def views_of(placed: Sequence[Placed], labels: Sequence[str]) -> tuple[list[Photo], list[Photo]]:
    """Those to train on and those held out, each named `label-name`."""
    held_out: list[Photo] = []
    grain = cache(_with_sizes)

    def training() -> Iterator[Photo]:
        """Part by part, so that they need not all be in memory."""
        for part, label in zip(placed, labels, strict=True):
            splits = part.photos, part.held_out
            if not part.photos:
                others = [grain(other) for other in placed if other is not part]
                views = rendered_photos(part.gaussians, part.cameras)
                views = [replace(view, mask=_trusted(grain(part), view.camera, others)) for view in views]
                splits = split([view for view in views if not view.wholly_masked])
            named = [[replace(one, name=f"{label}-{one.name.replace('/', '-')}") for one in some] for some in splits]
            held_out.extend(named[1])
            yield from named[0]

    return spilled(training()), held_out


@torch.no_grad()
def _trusted(own: Gaussians[Tensor], camera: Camera, others: Sequence[Gaussians[Tensor]]) -> NDArray[np.bool_]:
    small = camera.resized(camera.width // _SHRINK, camera.height // _SHRINK)
    alpha, log_size, log_depth = _grain(own, small)
    outdone, filled = torch.zeros(2, *alpha.shape, dtype=torch.bool, device=alpha.device)
    in_view = [camera.sees(sample(other.means, _SOME).numpy(force=True) + other.origin).sum() for other in others]
    for other in (others[index] for index in np.argsort(in_view)[-_RIVALS:] if in_view[index]):
        other_alpha, other_size, other_depth = _grain(other, small)
        finer, behind = log_size - other_size, other_depth - log_depth
        filled |= (other_alpha > 0.1) & (alpha < 0.9)
        outdone |= (other_alpha > 0.5) & (behind < _MARGIN) & (finer > _FINER)  # It is sharper, or has more in front.
        outdone |= (other_alpha > 0.5) & (finer > _FAR_FINER)  # This part has only a blur there.
        outdone |= (other_alpha > 0.5) & (behind < -_MARGIN) & (finer > -_FINER)  # It has a thing that this part lacks.
    # By region: pixel by pixel, the sizes of two equally good parts differ too.
    outdone = filled | (F.avg_pool2d(outdone[None].float(), 11, 1, 5, count_include_pad=False)[0] > _MOSTLY)
    mask = ~F.interpolate(outdone[None, None].float(), (camera.height, camera.width))[0, 0].bool()
    return mask.numpy(force=True)


def _with_sizes(part: Placed) -> Gaussians[Tensor]:
    """A sketch that has, for colours, the log sizes of the Gaussians that it was drawn from."""
    sizes = part.gaussians.log_scales.amax(dim=1)
    return subsampled(replace(part.gaussians, sh=sizes[:, None, None].repeat(1, 3, 1)))


def _grain(sized: Gaussians[Tensor], camera: Camera) -> tuple[Tensor, Tensor, Tensor]:
    """Per pixel: alpha, and the log size and log depth of the Gaussians there."""
    sizes = sized.sh[:, 0].contiguous()
    found = rasterise(parameters_of(sized), view_of(sized, camera), features=sizes, with_depth=True)
    assert found.depth is not None
    return found.alpha, found.image[..., 0] / found.alpha.clamp_min(1e-6), found.depth.clamp_min(1e-30).log()
