"""Photos for a splat that has none: its own renders."""

from __future__ import annotations

import torch
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.survey import survey

_VIEWS = 96


@torch.no_grad()
def own_renders(gaussians: Gaussians[Tensor], seed: int = 0) -> list[Photo]:
    photos = []
    for number, camera in enumerate(survey(gaussians, _VIEWS, seed)):
        rendering = render(gaussians, camera)
        alpha = rendering.alpha[..., None]
        photos.append(
            Photo(f"{number:03d}.png", camera, as_bytes(rendering.image.minimum(alpha)), as_bytes(alpha)[..., 0])
        )
    return photos
