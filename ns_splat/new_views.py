"""Predicts how splats of one scene compare in views that no photo has, from their training photos alone.

A score on the training photos rewards overfitting, and so does a validation split of them, which the input has seen.
Here the photos are warped into new cameras, and stand in for the photos that nobody took. Each splat under comparison
lends its depths, and a pixel trusts those under which the photos agree best. All splats get the same pictures.

    views = new_views([before, after], photos)
    gain = predicted_psnr(after, views) - predicted_psnr(before, views)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from torch import Tensor

from ns_splat.progress import track
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import image_coordinates, render, unprojected, view_of
from ns_splat.scene.viewing import random_side
from ns_splat.training.scoring import decibels
from ns_splat.training.warping import exposed_like
from shared_cuda import upload

Scene = Gaussians[Tensor] | InstancedScene[Tensor]

_SIDE = 128  # pixels. A view is a crop at its photo's focal length, as a smaller picture would hide the detail.
_DEPTH_PIXELS = 40_000  # of a photo's depth map
_SOURCES = 3  # photos that are warped into a view
_OPAQUE = 0.5
_VISIBLE = 0.04  # The share of a depth by which a photo's surface may differ from a point that it shows.
_NOISE = 0.02  # The deviation among the photos' colours that counts as full agreement,
_DISAGREEMENT = 0.08  # and that beyond which a pixel is masked.
_TURN = 0.3  # The deviation of a view's direction from its photo's, along each axis, for unit vectors.


@dataclass(frozen=True, eq=False)
class NewView:
    """What the training photos say that a camera would see."""

    camera: Camera
    rgb: Float[Tensor, "h w 3"]
    mask: Bool[Tensor, "h w"]
    """The pixels that two photos show and agree on."""


@torch.no_grad()
def new_views(
    scenes: Sequence[Scene],
    photos: Sequence[Photo],
    count: int = 96,
    subjects: NDArray[np.float64] | None = None,
    seed: int = 0,
) -> list[NewView]:
    """Up to `count` views to compare the scenes in, by turns between two photos and off their path.

    They look at random places in the photos, or at the `subjects`, which are points (n, 3) of the world.
    There are none where no two photos show the same surface.
    """
    random = np.random.default_rng(seed)
    cameras = [photo.camera for photo in photos]
    depth_maps = [functools.cache(functools.partial(_depth_map, scene, photos)) for scene in scenes]
    views = []
    for number in track(range(count), "Warping the photos into new views"):
        if subjects is None:
            index = number * len(photos) // count
            subject = _place_in(photos[index], depth_maps[random.integers(len(scenes))](index), random)
        else:
            subject = subjects[number * len(subjects) // count]
        if subject is None or len(seeing := _cameras_that_see(subject, cameras)) < 2:
            continue
        own = index if subjects is None else random.choice(seeing)
        camera = _camera_near(own, seeing, cameras, subject, bool(number % 2), random)
        sources = _nearest(camera.centre, seeing, cameras)[:_SOURCES]
        view = _warped(camera, scenes, depth_maps, {source: photos[source] for source in sources})
        if view.mask.any():
            views.append(view)
    return views


@torch.no_grad()
def squared_errors(scene: Scene, view: NewView) -> Float[Tensor, "h w"]:
    """Each pixel's squared error at the view's exposure, as a mean over the channels. It is zero where masked."""
    image = render(scene, view.camera).image.clamp(0, 1)
    weights = view.mask[..., None].float()
    gain = ((weights * view.rgb).sum(dim=(0, 1)) + 1) / ((weights * image).sum(dim=(0, 1)) + 1)
    return (gain * image - view.rgb).square().mean(dim=2) * view.mask


def predicted_psnr(scene: Scene, views: Sequence[NewView]) -> float:
    """The mean PSNR of the views, weighted by their pixels. Only differences on the same views mean anything."""
    pixels = [int(view.mask.sum()) for view in views]
    errors = [float(squared_errors(scene, view).sum()) / count for view, count in zip(views, pixels, strict=True)]
    return float(np.average([decibels(error) for error in errors], weights=pixels))


def _frame(scene: Scene) -> Gaussians[Tensor]:
    return scene.background if isinstance(scene, InstancedScene) else scene


def _depth(scene: Scene, camera: Camera) -> Float[Tensor, "h w"]:
    """The scene's depths, which are zero where it is not opaque."""
    rendering = render(scene, camera, with_depth=True)
    assert rendering.depth is not None
    return rendering.depth * (rendering.alpha > _OPAQUE)


def _depth_map(scene: Scene, photos: Sequence[Photo], index: int) -> Float[Tensor, "h w"]:
    """The scene's depths in a small copy of a photo. They are zero where the photo is masked or transparent."""
    photo = photos[index]
    depth = _depth(scene, photo.camera.within(_DEPTH_PIXELS))
    if photo.mask is None and photo.alpha is None:
        return depth
    ignored = upload(~photo.shown, depth.device)[None].float()
    return depth * (1 - F.adaptive_max_pool2d(ignored, depth.shape)[0])


def _place_in(photo: Photo, depth: Float[Tensor, "h w"], random: np.random.Generator) -> NDArray[np.float64] | None:
    """The point of the world behind a random pixel that has a depth."""
    depths = depth.numpy(force=True)
    if not len(pixels := np.argwhere(depths > 0)):
        return None
    row, column = random.choice(pixels)
    camera = photo.camera.resized(*depths.shape[::-1])
    return camera.camera_from_world.inverse().apply(camera.rays([[column + 0.5, row + 0.5]]) * depths[row, column])[0]


def _cameras_that_see(subject: NDArray[np.float64], cameras: Sequence[Camera]) -> list[int]:
    return [index for index, camera in enumerate(cameras) if camera.sees(subject[None])[0]]


def _nearest(eye: NDArray[np.float64], among: Sequence[int], cameras: Sequence[Camera]) -> list[int]:
    """The indices of some cameras, in the order of their distances from `eye`."""
    return sorted(among, key=lambda index: float(np.linalg.norm(cameras[index].centre - eye)))


def _camera_near(
    own: int,
    seeing: Sequence[int],
    cameras: Sequence[Camera],
    subject: NDArray[np.float64],
    off_path: bool,
    random: np.random.Generator,
) -> Camera:
    """A camera that looks at the subject from halfway to one of the next two cameras, or from a random side."""
    lens = cameras[own]
    up = -lens.camera_from_world.rotation[1]
    if off_path:
        distance = np.linalg.norm(lens.centre - subject)
        direction = random_side(lens, subject, _TURN, random)
        eye = subject + distance * direction / np.linalg.norm(direction)
    else:
        neighbour = random.choice(_nearest(lens.centre, seeing, cameras)[1:3])
        eye = (lens.centre + cameras[neighbour].centre) / 2
    return Camera.looking_at(eye, subject, up, lens.fx, min(_SIDE, lens.width), min(_SIDE, lens.height))


def _warped(
    camera: Camera,
    scenes: Sequence[Scene],
    depth_maps: Sequence[Callable[[int], Tensor]],
    sources: dict[int, Photo],
) -> NewView:
    device = _frame(scenes[0]).means.device
    pictures = [upload(photo.rgb, device).permute(2, 0, 1)[None].float() for photo in sources.values()]
    colours = []
    variances = []
    for scene, depth_map in zip(scenes, depth_maps, strict=True):
        points = unprojected(view_of(_frame(scene), camera), _depth(scene, camera))
        looks: list[Tensor] = []
        seen = []
        for (index, photo), picture in zip(sources.items(), pictures, strict=True):
            coordinates, depths = image_coordinates(view_of(_frame(scene), photo.camera), points.flatten(1))
            grid = coordinates.T.reshape(1, camera.height, camera.width, 2)
            surface = F.grid_sample(depth_map(index)[None, None], grid, align_corners=False).flatten()
            seen.append(((surface - depths).abs() < _VISIBLE * depths).view(camera.height, camera.width))
            look = F.grid_sample(picture, grid, "bicubic", "border", align_corners=False)[0] / 255
            looks.append(exposed_like(look, looks[0], seen[0] & seen[-1]) if looks else look)
        mean, variance = _mean_and_variance(torch.stack(looks), torch.stack(seen))
        colours.append(mean)
        variances.append(variance)
    local = torch.stack(variances)
    trust = 1 / (local + _NOISE**2)
    rgb = (trust[:, None] * torch.stack(colours)).sum(dim=0) / trust.sum(dim=0).clamp_min(1e-9)
    return NewView(camera, rgb.permute(1, 2, 0), local.amin(dim=0) < _DISAGREEMENT**2)


def _mean_and_variance(
    colours: Float[Tensor, "k 3 h w"], seen: Bool[Tensor, "k h w"]
) -> tuple[Float[Tensor, "3 h w"], Float[Tensor, "h w"]]:
    """Of the colours that are seen. The variance is infinite where fewer than two are."""
    counts = seen.sum(dim=0)
    mean = (seen[:, None] * colours).sum(dim=0) / counts.clamp_min(1)
    squares = (seen[:, None] * (colours - mean).square()).sum(dim=0).mean(dim=0)
    return mean, (squares / (counts - 1)).where(counts >= 2, torch.inf)
