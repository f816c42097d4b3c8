"""Training leaves an object's colour on the floor and the wall that it hides. That shows once the object is moved."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import render
from ns_splat.scene.viewing import evenly_spaced
from shared_cuda import nearest
from shared_cuda.blending import lift_footprints

_PHOTOS = 48  # The most that are rendered.
_HIDDEN = 0.25  # A Gaussian is hidden if the instances leave it less than this share of its blend weight,
_CLEAR = 0.5  # and in clear view with more than this.
_NEIGHBOURS = 32


@torch.no_grad()
def harmonics_without_stains(scene: InstancedScene[Tensor], photos: Sequence[Photo]) -> Float[Tensor, "n 3 k"]:
    """The background's harmonics, where what the instances hide has the colour of its nearest clear surroundings."""
    background = scene.background
    alone = torch.zeros_like(background.logit_opacities)
    beside = torch.zeros_like(alone)
    for photo in evenly_spaced(photos, _PHOTOS):
        for weights, drawn in ((alone, background), (beside, scene)):
            rendering = render(drawn, photo.camera)
            ones = torch.ones_like(rendering.alpha)[..., None]
            weights += lift_footprints(rendering.footprints, ones)[: len(background), 0]
    hidden = beside < _HIDDEN * alone
    clear = beside > _CLEAR * alone
    sh = background.sh.clone()
    if hidden.any() and clear.sum() >= _NEIGHBOURS:
        around = nearest(background.means[clear], background.means[hidden], _NEIGHBOURS)[1]
        shares = torch.nn.functional.normalize(beside[clear][around], p=1, dim=1)
        sh[hidden] = 0
        sh[hidden, :, 0] = (shares[..., None] * background.sh[clear, :, 0][around]).sum(dim=1)
    return sh
