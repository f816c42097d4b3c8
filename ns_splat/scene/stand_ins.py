"""Photos for a splat that has none: its own renders."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.progress import track
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.view_selection import select_views

VIEWS = 96
_HOLDOUT = 8


def own_photos(
    gaussians: Gaussians[Tensor], source: object, seed: int = 0, count: int = VIEWS
) -> tuple[list[Photo], list[Photo]]:
    """Renders from up to `count` chosen views: those to train on, and those held out. `source` names the splat."""
    cameras = select_views(gaussians, count, seed)
    if len(cameras) < 2:
        raise InputError(f"{source}: no views show it, as its Gaussians are too few or too faint")
    return split(rendered_photos(gaussians, cameras))


@torch.no_grad()
def rendered_photos(gaussians: Gaussians[Tensor], cameras: Sequence[Camera]) -> list[Photo]:
    """The splat's renders as photos with its alpha, named by their number."""
    photos = []
    for number, camera in enumerate(track(cameras, "Rendering views")):
        found = render(gaussians, camera)
        alpha = as_bytes(found.alpha)
        photos.append(Photo(f"view-{number:03d}.png", camera, as_bytes(found.image).clip(max=alpha[..., None]), alpha))
    return photos


def split(views: Sequence[Photo]) -> tuple[list[Photo], list[Photo]]:
    """The views to train on, and those held out: every eighth, or else the last. The first views show most."""
    held_out = list(views[max(1, min(_HOLDOUT, len(views)) - 1) :: _HOLDOUT])
    return [view for view in views if view not in held_out], held_out
