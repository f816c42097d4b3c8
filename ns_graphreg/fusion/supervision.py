"""What a merge is trained on: each part's photos, or else its own renders, where no other part knows better."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ns_graphreg.fusion.union import Placed
from ns_graphreg.thresholds import FusionOptions
from ns_splat.files.spilling import spilled
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import parameters_of, view_of
from ns_splat.scene.stand_ins import rendered_photos, split
from ns_splat.scene.subsample import subsampled
from shared_cuda import rasterise

_RIVALS = 3  # The parts that a view is compared with, however many there are.


def views_of(
    placed: Sequence[Placed], labels: Sequence[str], options: FusionOptions
) -> tuple[list[Photo], list[Photo]]:
    """The views to train on and those held out, each named `label-name`."""
    held_out: list[Photo] = []
    sized = cache(_with_sizes)

    def training() -> Iterator[Photo]:
        """Part by part, so that they need not all be in memory."""
        for part, label in zip(placed, labels, strict=True):
            splits = part.photos, part.held_out
            if not part.photos:
                others = [sized(other) for other in placed if other is not part]
                views = rendered_photos(part.gaussians, part.cameras)
                views = [replace(view, mask=_trusted(sized(part), view.camera, others, options)) for view in views]
                splits = split([view for view in views if not view.wholly_masked])
            named = [[replace(one, name=f"{label}-{one.name.replace('/', '-')}") for one in some] for some in splits]
            held_out.extend(named[1])
            yield from named[0]

    return spilled(training()), held_out


@torch.no_grad()
def _trusted(
    own: Gaussians[Tensor], camera: Camera, others: Sequence[Gaussians[Tensor]], options: FusionOptions
) -> NDArray[np.bool_]:
    """The pixels of a part's own render where no other part is sharper or more complete."""
    small = camera.resized(camera.width // 4, camera.height // 4)
    alpha, log_size, log_depth = _render_sizes(own, small)
    outdone, filled = torch.zeros(2, *alpha.shape, dtype=torch.bool, device=alpha.device)
    in_view = [camera.sees(sample(other.means, 4000).numpy(force=True) + other.origin).sum() for other in others]
    for other in (others[index] for index in np.argsort(in_view)[-_RIVALS:] if in_view[index]):
        other_alpha, other_size, other_depth = _render_sizes(other, small)
        finer = log_size - other_size
        behind = other_depth - log_depth
        sharper = (behind < options.same_depth) & (finer > options.finer)
        fuller = (behind < -options.same_depth) & (finer > -options.finer)  # It has a thing that this part lacks.
        outdone |= (other_alpha > 0.5) & (sharper | fuller | (finer > options.far_finer))
        filled |= (other_alpha > 0.1) & (alpha < 0.9)
    # By region: pixel by pixel, the sizes of two equally good parts differ too.
    outdone = filled | (F.avg_pool2d(outdone[None].float(), 11, 1, 5, count_include_pad=False)[0] > 0.4)
    mask = ~F.interpolate(outdone[None, None].float(), (camera.height, camera.width))[0, 0].bool()
    return mask.numpy(force=True)


def _with_sizes(part: Placed) -> Gaussians[Tensor]:
    """A subsample that has, for colours, the log sizes of the Gaussians that it was drawn from."""
    sizes = part.gaussians.log_scales.amax(dim=1)
    return subsampled(replace(part.gaussians, sh=sizes[:, None, None].repeat(1, 3, 1)))


def _render_sizes(sized: Gaussians[Tensor], camera: Camera) -> tuple[Tensor, Tensor, Tensor]:
    """Per pixel: alpha, and the log size and log depth of the Gaussians there."""
    sizes = sized.sh[:, 0].contiguous()
    found = rasterise(parameters_of(sized), view_of(sized, camera), features=sizes, with_depth=True)
    assert found.depth is not None
    return found.alpha, found.image[..., 0] / found.alpha.clamp_min(1e-6), found.depth.clamp_min(1e-30).log()
