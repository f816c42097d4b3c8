"""Sightings from matches between a collection's photos and the reference's views."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ns_ground.drawing import cell_centres, surface
from ns_ground.reference import Reference, View
from ns_ground.sample import Sample
from ns_ground.sightings import Sightings
from ns_splat.align.solving import Vectors
from ns_splat.files.captures.matching import match
from ns_splat.progress import track

_RETRIEVED = 4
_KEYPOINT_TOLERANCE = 0.012  # Of the focal length. A splat's depths are less exact than keypoints.


class Matches(NamedTuple):
    in_photo: Vectors
    in_view: Vectors
    tolerance: float = _KEYPOINT_TOLERANCE


Matcher = Callable[[Sample, int, View], Matches]


def sightings(sample: Sample, alike: list[list[View]], matcher: Matcher) -> list[Sightings]:
    """One group for each photo and each of the views that look like it."""
    photos = enumerate(track(alike, "Matching photos with the reference"))
    return [lifted(sample, index, view, matcher) for index, views in photos for view in views]


def lifted(sample: Sample, index: int, view: View, matcher: Matcher) -> Sightings:
    """One photo's matches with one view, at the view's depths."""
    camera, (in_photo, in_view, tolerance) = sample.cameras[index], matcher(sample, index, view)
    points = surface(view.photo.camera, view.depths, in_view)
    return Sightings.of(index, camera, in_photo, points, tolerance * camera.fx)


def by_patches(sample: Sample, index: int, view: View) -> Matches:
    """DINOv2's patches that are each other's nearest."""
    camera, grid = sample.cameras[index], sample.patches[index]
    likeness = _rows(grid[..., : view.patches.shape[2]]) @ _rows(view.patches).T
    best = likeness.argmax(dim=1)
    mutual = likeness.argmax(dim=0)[best] == torch.arange(len(best), device=best.device)
    kept = (mutual & (sample.shown[index].flatten() > 0.5)).numpy(force=True)
    in_view = cell_centres(view.photo.camera, *view.patches.shape[:2])[best.numpy(force=True)]
    return Matches(cell_centres(camera, *grid.shape[:2])[kept], in_view[kept], camera.width / grid.shape[1] / camera.fx)


def by_sift(sample: Sample, index: int, view: View) -> Matches:
    ours, theirs = sample.keypoints[index], view.keypoints
    pairs = match(ours, theirs)
    return Matches(ours.pixels[pairs[:, 0]], theirs.pixels[pairs[:, 1]])


def retrieved(reference: Reference, grid: Tensor) -> list[View]:
    """By the patches that a view matches better than most do: plain walls and sky look alike in all of them."""
    rows = _rows(grid[::2, ::2])
    likeness = torch.stack([(rows @ _rows(view.patches).T).amax(dim=1) for view in reference.views])
    scores = (likeness - likeness.median(dim=0).values).clamp(min=0).square().sum(dim=1)
    return [reference.views[index] for index in scores.argsort(descending=True)[:_RETRIEVED].tolist()]


def _rows(grid: Tensor) -> Tensor:
    return F.normalize(grid.flatten(0, 1), dim=1)
