"""The views that show a result fairly: a typical photo, the worst photo, and a place where none was taken."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ns_splat.report.parts import Picture, Wipe
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training.backdrop import Colour, backdrop_of
from ns_splat.training.scoring import score

_STEP = 0.25  # How far the view off the path is from the photo that it starts at, in viewing distances.
_WAYS = {"to the left of": (-1, 0, 0), "to the right of": (1, 0, 0), "above": (0, -1, 0)}  # in the camera's frame


@torch.no_grad()
def compared_views(
    splats: Mapping[str, Gaussians[Tensor]],
    photos: Sequence[Photo],
    cameras: Sequence[Camera],
    psnrs: Sequence[float] | None = None,
) -> list[Wipe]:
    """The splats, of which the last is the result, in its median photo, in its worst, and off the path of `cameras`.

    `psnrs` saves scoring the result again. It has a figure for each photo that is not wholly masked.
    """
    photos = [photo for photo in photos if not photo.wholly_masked] or photos
    if not photos:
        return []
    result = list(splats.values())[-1]
    backdrop = backdrop_of(photos)
    order = np.argsort(psnrs or [score(result, photo, backdrop).psnr for photo in photos])
    typical = photos[order[len(order) // 2]]
    worst = photos[order[0]]
    views = [beside_photo("A typical view", splats, typical, backdrop)]
    if worst is not typical:
        views.append(beside_photo(f"The worst of {len(photos)} views", splats, worst, backdrop))
    way, camera = off_the_path(result, typical.camera, cameras)
    renders = [Picture(name.capitalize(), as_bytes(render(splat, camera).image)) for name, splat in splats.items()]
    return [*views, Wipe(f"Off the path, where no photo was taken: {way} {typical.name}", *renders)]


def beside_photo(title: str, splats: Mapping[str, Gaussians[Tensor]], photo: Photo, backdrop: Colour | None) -> Wipe:
    """Each splat's render with its score, and the photo just before the last of them."""
    renders = [Picture.of(name.capitalize(), score(splat, photo, backdrop)) for name, splat in splats.items()]
    return Wipe(f"{title}: {photo.name}", *renders[:-1], Picture("Photo", photo.rgb), renders[-1])


def off_the_path(splat: Gaussians[Tensor], start: Camera, cameras: Sequence[Camera]) -> tuple[str, Camera]:
    """A camera that has stepped aside from `start` and faces the same subject, and which way it went.

    Of the ways to step, it takes the one that ends farthest from all the cameras.
    """
    distance = viewing_distance(splat, [start])
    axes = start.camera_from_world.rotation
    taken = np.stack([camera.centre for camera in (start, *cameras)])
    centres = {name: start.centre + _STEP * distance * (way @ axes) for name, way in _WAYS.items()}
    name = max(centres, key=lambda name: np.linalg.norm(taken - centres[name], axis=1).min())
    aimed = Camera.looking_at(centres[name], start.centre + distance * axes[2], -axes[1], 1.0, 1, 1)
    return name, replace(start, camera_from_world=aimed.camera_from_world)
