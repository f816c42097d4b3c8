"""How much of a held-out photo the training photos saw. The rest is empty, and lowers its score."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import image_coordinates, render, unprojected, view_of
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training.backdrop import backdrop_of, cut_out
from shared_cuda import upload

_TRAINING_PHOTOS, _HELD_OUT_PHOTOS = 48, 16
_PIXELS = 5000
_BEHIND = 1.1  # A point is hidden beyond this multiple of the depth that a photo has there.
_OPAQUE = 0.5


@torch.no_grad()
def seen_share(gaussians: Gaussians[Tensor], photos: Sequence[Photo], training: Sequence[Camera]) -> float:
    """The mean share of what the photos show that lies on a surface of the splat which a training camera saw."""
    cameras = [camera.within(_PIXELS) for camera in evenly_spaced(training, _TRAINING_PHOTOS)]
    farthest = [F.max_pool2d(_depth(gaussians, camera)[None, None], 3, stride=1, padding=1) for camera in cameras]
    backdrop = backdrop_of(photos)
    shares = []
    for photo in evenly_spaced(photos, _HELD_OUT_PHOTOS):
        camera = photo.camera.within(_PIXELS)
        depth = _depth(gaussians, camera)
        points = unprojected(view_of(gaussians, camera), depth).flatten(1)
        seen = torch.zeros_like(points[0], dtype=torch.bool)
        for other, limits in zip(cameras, farthest, strict=True):
            coordinates, depths = image_coordinates(view_of(gaussians, other), points)
            limit = F.grid_sample(limits, coordinates.T[None, None], mode="nearest", align_corners=False).flatten()
            seen |= (depths > 0) & (depths < _BEHIND * limit)
        shown = upload(cut_out(photo, backdrop).shown, depth.device).float()
        weights = F.adaptive_avg_pool2d(shown[None], (camera.height, camera.width)).flatten()
        shares.append(float((weights * seen * (depth.flatten() > 0)).sum() / weights.sum().clamp_min(1e-9)))
    return sum(shares) / len(shares)


def _depth(gaussians: Gaussians[Tensor], camera: Camera) -> Float[Tensor, "h w"]:
    """Zero where the splat is not opaque."""
    rendering = render(gaussians, camera, with_depth=True)
    assert rendering.depth is not None
    return rendering.depth * (rendering.alpha > _OPAQUE)
