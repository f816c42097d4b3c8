"""Which pictures of the reference its features are distilled from, and collections are looked for in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ns_ground.drawing import draw
from ns_ground.photos import MAX_PIXELS, tops
from ns_ground.reference import lift_patches
from ns_splat.files.captures import Shot, load_photos
from ns_splat.progress import track
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere, sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes
from ns_splat.scene.subsample import subsampled
from ns_splat.scene.view_selection import cover, select_views
from ns_splat.scene.viewing import evenly_spaced

_TRIED_PHOTOS = 400
_COVERED = 0.6  # If the photos show less of the splat than this, rendered views are added.
_TIMES = 4
_SIDE, _FOCAL = 448, 210.0


def view_count(device: torch.device) -> int:
    return 40 if device.type == "cpu" else 200


def rendered_views(gaussians: Gaussians[Tensor]) -> list[Photo]:
    """Stand-ins for the photos of a bare splat."""
    sketch = subsampled(gaussians)
    surveyed = select_views(sketch, view_count(gaussians.means.device))
    cameras = [*_novel(sketch, surveyed), *_from_inside(sketch, surveyed)]
    return [Photo(f"{at:03d}", camera, as_bytes(draw(gaussians, camera)[0])) for at, camera in enumerate(cameras)]


def chosen_views(gaussians: Gaussians[Tensor], shots: Sequence[Shot]) -> list[Photo]:
    """The photos that show the splat best between them."""
    whole, gaussians = gaussians, subsampled(gaussians)
    shots, shown, seen = (
        evenly_spaced(shots, _TRIED_PHOTOS),
        [],
        torch.zeros_like(gaussians.logit_opacities, dtype=torch.bool),
    )
    for shot in track(shots, "Choosing the reference's photos"):
        worth = _worth(gaussians, shot.camera)
        rows = worth.nonzero()[:, 0]
        shown.append((rows.int(), worth[rows].half()))
        seen[rows] = True
    chosen = sorted(cover(shown, len(gaussians), view_count(seen.device)))
    photos = load_photos([shots[index] for index in chosen], MAX_PIXELS)
    opacities = gaussians.logit_opacities.sigmoid()
    return photos if opacities[seen].sum() > _COVERED * opacities.sum() else photos + rendered_views(whole)


def _worth(gaussians: Gaussians[Tensor], camera: Camera) -> Float[Tensor, " n"]:
    """How well the camera shows each, from 0 to 1."""
    return (100 * lift_patches(gaussians, camera, gaussians.means.new_ones(32, 32, 1))[:, 0]).clamp(max=1)


def _novel(gaussians: Gaussians[Tensor], cameras: list[Camera]) -> Iterator[Camera]:
    """Without those that show only what earlier ones have shown `_TIMES` over. Each costs a pass of DINOv2."""
    times = torch.zeros_like(gaussians.logit_opacities)
    for camera in cameras:
        worth = _worth(gaussians, camera)
        if worth @ 0.5**times > 0.5**_TIMES * worth.sum():
            times += worth
            yield camera


def _from_inside(gaussians: Gaussians[Tensor], surveyed: list[Camera]) -> list[Camera]:
    """A look around from the middle of what is hollow. From outside, where a survey may stay, a room is mirrored."""
    means = gaussians.means.numpy(force=True) + gaussians.origin
    centre, radius = bounding_sphere(means)
    if not surveyed or np.mean([np.linalg.norm(camera.centre - centre) < radius for camera in surveyed]) > 0.5:
        return []
    # A room is lower than it is long or wide. The six faces of a cube show all of it, even if that guess is wrong.
    offsets = sample(means) - centre
    up, *level = np.linalg.eigh(np.cov(offsets[np.linalg.norm(offsets, axis=1) <= radius].T))[1].T
    up = up if sum(tops(camera)[0] @ up for camera in surveyed) >= 0 else -up
    faces = [(side * to, top) for to, top in ((level[0], up), (level[1], up), (up, level[0])) for side in (1, -1)]
    cameras = [Camera.looking_at(centre, centre + radius * to, top, _FOCAL, _SIDE, _SIDE) for to, top in faces]
    return [camera for camera in cameras if np.mean(draw(gaussians, camera)[1] > 0.25 * radius) > 0.5]
