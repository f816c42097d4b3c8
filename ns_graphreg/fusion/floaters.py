"""Which of a part's Gaussians would spoil the other parts' views."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ns_graphreg.fusion.union import Placed
from ns_graphreg.rgbd import Rgbd
from ns_graphreg.thresholds import FusionOptions
from ns_splat.progress import track
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import depths_under, lift, shown_weights
from ns_splat.scene.viewing import evenly_spaced

_VIEWS = 48  # of each part. A part is tested in three times as many, however many other parts there are.


@torch.no_grad()
def without_floaters(placed: Sequence[Placed], options: FusionOptions) -> list[Gaussians[Tensor]]:
    """Each part without the Gaussians that hide more of other parts' photos than they show in its own views.

    Away from its cameras a splat has floaters and guesses, and those are just where another part's cameras stand.
    """
    views = [evenly_spaced(part.cameras, _VIEWS) for part in placed]
    renders = [
        [Rgbd.of(part.gaussians, camera.within(20_000)) for camera in cameras]
        for part, cameras in zip(placed, views, strict=True)
    ]
    kept = []
    for index, part in enumerate(track(placed, "Removing floaters")):
        harm = torch.zeros_like(part.gaussians.logit_opacities)
        sizes = part.gaussians.log_scales.amax(dim=1).exp()
        others = [(other, at) for other in range(len(placed)) if other != index for at in range(len(views[other]))]
        some = evenly_spaced(others, 3 * _VIEWS)
        for other, at in some:
            camera = views[other][at]
            render = renders[other][at]
            depths, behind = depths_under(part.gaussians, render.camera, render.depth * render.solid)
            in_front = depths < options.in_front * behind
            if not placed[other].photos:
                # A chosen view may look through what its part merely lacks, so only a blur counts as a floater.
                in_front &= sizes > options.blur * depths
            area = camera.fx * camera.fy / (render.camera.fx * render.camera.fy) * len(others) / len(some)
            harm += in_front * lift(part.gaussians, render.camera, area * render.solid[..., None].float())[:, 0]
        kept.append(part.gaussians[harm <= 1 + shown_weights(part.gaussians, views[index])])
    return kept


def distance_cut(placed: Sequence[Placed]) -> list[Gaussians[Tensor]]:
    """GaussReg's rule, for comparison: each part keeps the Gaussians that are nearest to its own centre."""
    points = [part.gaussians.numpy().means + part.gaussians.origin for part in placed]
    centres = np.stack([bounding_sphere(positions)[0] for positions in points])
    nearest = [np.linalg.norm(positions[:, None] - centres, axis=2).argmin(axis=1) for positions in points]
    return [part.gaussians[torch.from_numpy(nearest[index] == index)] for index, part in enumerate(placed)]
