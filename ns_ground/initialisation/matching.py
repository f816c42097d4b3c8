"""Matches between a collection's photos and the reference's views."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ns_ground.features.meta_image import MetaImage
from ns_ground.features.renderer import cell_centres
from ns_ground.reference import Reference, View
from ns_splat.scene.similarity import Vectors


class Matches(NamedTuple):
    in_photo: Vectors
    in_view: Vectors
    tolerance: float | None = None
    """As a share of the focal length, if the matches are rougher than keypoints."""


Matcher = Callable[[MetaImage, int, View], Matches]


def retrieve(reference: Reference, grid: Tensor, count: int) -> list[View]:
    """The views that match some of a photo's patches better than most do. Plain walls and sky look alike in all."""
    rows = _rows(grid[::2, ::2])
    similarities = torch.stack([(rows @ _rows(view.patches).T).amax(dim=1) for view in reference.views])
    scores = (similarities - similarities.median(dim=0).values).clamp(min=0).square().sum(dim=1)
    return [reference.views[index] for index in scores.argsort(descending=True)[:count].tolist()]


def by_patches(meta: MetaImage, index: int, view: View) -> Matches:
    """DINOv2's patches that are each other's nearest."""
    camera = meta.cameras[index]
    grid = meta.patches[index]
    similarities = _rows(grid[..., : view.patches.shape[2]]) @ _rows(view.patches).T
    best = similarities.argmax(dim=1)
    mutual = similarities.argmax(dim=0)[best] == torch.arange(len(best), device=best.device)
    kept = (mutual & (meta.masks[index].flatten() > 0.5)).numpy(force=True)
    in_view = cell_centres(view.photo.camera, *view.patches.shape[:2])[best.numpy(force=True)]
    return Matches(cell_centres(camera, *grid.shape[:2])[kept], in_view[kept], camera.width / grid.shape[1] / camera.fx)


def by_sift(meta: MetaImage, index: int, view: View) -> Matches:
    pairs = meta.matches(index, view)
    return Matches(meta.keypoints[index].pixels[pairs[:, 0]], view.keypoints.pixels[pairs[:, 1]])


def _rows(grid: Tensor) -> Tensor:
    return F.normalize(grid.flatten(0, 1), dim=1)
