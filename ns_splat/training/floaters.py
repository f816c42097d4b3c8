"""Gaussians that hang where the photographer walked.

From afar such a one passes for a bit of the plain ground or sky behind it, so no photo objects. A view from between
the photos runs into it. It is told by covering far more of such a view than of all the photos together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool
from scipy.spatial import KDTree
from torch import Tensor

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import shown_weights
from ns_splat.scene.similarity import Similarity

_VIEWS, _NEIGHBOURS, _STRAY = 300, 3, 0.15
_PIXELS = 600
_NOTICEABLE = 0.002  # of a view
_SUSPECT = 10.0  # times its share of the photos


@torch.no_grad()
def floaters(gaussians: Gaussians[Tensor], cameras: Sequence[Camera], steps: int) -> Bool[Tensor, " n"]:
    """It looks from more places the more `steps` of training came before, so it never costs much beside them."""

    def share(camera: Camera) -> Tensor:
        return shown_weights(plain, [camera], _PIXELS) / (camera.width * camera.height)

    # Without this, a Gaussian below a pixel would be drawn a pixel wide.
    plain = replace(gaussians.with_sh_degree(0), antialiased=True)
    worst = torch.zeros_like(gaussians.logit_opacities)
    in_photos = sum(map(share, cameras), worst)
    for camera in between(cameras, min(_VIEWS, steps), np.random.default_rng(steps)):
        worst = worst.maximum(share(camera))
    return worst > (_SUSPECT * in_photos).clamp_min(_NOTICEABLE)


def between(cameras: Sequence[Camera], views: int, random: np.random.Generator) -> Iterator[Camera]:
    """Cameras that have been moved about half way to a neighbour, and a little aside."""
    centres = np.stack([camera.centre for camera in cameras])
    tree, count = KDTree(centres), min(_NEIGHBOURS, len(cameras) - 1)
    for index in np.linspace(0, len(cameras), views if count else 0, endpoint=False).astype(int):
        way = centres[tree.query(centres[index], count + 1)[1][1 + random.integers(count)]] - centres[index]
        eye = centres[index] + random.uniform(0.1, 0.7) * way + _STRAY * np.linalg.norm(way) * random.normal(size=3)
        rotation = cameras[index].camera_from_world.rotation
        yield replace(cameras[index], camera_from_world=Similarity(rotation, -rotation @ eye))
