"""Which of a part's Gaussians would spoil the other parts' views."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ns_graphreg.parts import Sight
from ns_graphreg.union import Placed
from ns_splat.progress import track
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import depths_under, lift, shown_weights
from ns_splat.scene.viewing import evenly_spaced

_VIEWS, _PIXELS = 48, 20_000
_OTHER_VIEWS = 3 * _VIEWS  # However many parts there are.
_CLEAR, _BLUR = 0.8, 0.03  # of the depth


@torch.no_grad()
def carved(placed: Sequence[Placed]) -> list[Gaussians[Tensor]]:
    """Each part without the Gaussians that hide more of other parts' photos than they show in its own views.

    Away from its cameras a splat has floaters and guesses, and those are just where another part's cameras stand.
    """
    views = [evenly_spaced(part.cameras, _VIEWS) for part in placed]
    sights = [
        [Sight.of(part.gaussians, camera.within(_PIXELS)) for camera in cameras]
        for part, cameras in zip(placed, views, strict=True)
    ]
    kept = []
    for index, part in enumerate(track(placed, "Removing floaters")):
        harm, sizes = torch.zeros_like(part.gaussians.logit_opacities), part.gaussians.log_scales.amax(dim=1).exp()
        others = [(other, at) for other in range(len(placed)) if other != index for at in range(len(views[other]))]
        some = evenly_spaced(others, _OTHER_VIEWS)
        for other, at in some:
            camera, sight = views[other][at], sights[other][at]
            depths, behind = depths_under(part.gaussians, sight.camera, sight.depth * sight.solid)
            in_front = depths < _CLEAR * behind
            if not placed[other].photos:
                # A chosen view may look through what its part merely lacks, so only a blur counts as a floater.
                in_front &= sizes > _BLUR * depths
            area = camera.fx * camera.fy / (sight.camera.fx * sight.camera.fy) * len(others) / len(some)
            harm += in_front * lift(part.gaussians, sight.camera, area * sight.solid[..., None].float())[:, 0]
        kept.append(part.gaussians[harm <= 1 + shown_weights(part.gaussians, views[index])])
    return kept


def cut(placed: Sequence[Placed]) -> list[Gaussians[Tensor]]:
    """GaussReg's rule, for comparison: each part keeps the Gaussians that are nearest to its own centre."""
    points = [part.gaussians.numpy().means + part.gaussians.origin for part in placed]
    centres = np.stack([bounding_sphere(positions)[0] for positions in points])
    nearest = [np.linalg.norm(positions[:, None] - centres, axis=2).argmin(axis=1) for positions in points]
    return [part.gaussians[torch.from_numpy(nearest[index] == index)] for index, part in enumerate(placed)]
