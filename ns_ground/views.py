"""Which pictures of the reference its features are distilled from, and collections are looked for in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from ns_ground.features.patches import tops
from ns_ground.features.renderer import Renderer
from ns_ground.options import DEFAULT_FEATURES, FeatureOptions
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


def rendered_views(gaussians: Gaussians[Tensor], options: FeatureOptions = DEFAULT_FEATURES) -> list[Photo]:
    """Stand-ins for the photos of a bare splat."""
    subsample = Renderer(subsampled(gaussians), options)
    selected = select_views(subsample.gaussians, options.views[gaussians.means.is_cuda])
    cameras = [*_novel(subsample, selected), *_from_inside(subsample, selected)]
    whole = Renderer(gaussians, options)
    return [Photo(f"{at:03d}", camera, as_bytes(whole.rgbd(camera)[0])) for at, camera in enumerate(cameras)]


def chosen_views(
    gaussians: Gaussians[Tensor], shots: Sequence[Shot], options: FeatureOptions = DEFAULT_FEATURES
) -> list[Photo]:
    """The photos that show the splat best between them, and renders too if they leave much of it unseen."""
    subsample = Renderer(subsampled(gaussians), options)
    opacities = subsample.gaussians.logit_opacities.sigmoid()
    shots = evenly_spaced(shots, 400)
    shown = []
    seen = torch.zeros_like(opacities, dtype=torch.bool)
    for shot in track(shots, "Choosing the reference's photos"):
        visibility = _visibility(subsample, shot.camera)
        rows = visibility.nonzero()[:, 0]
        shown.append((rows.int(), visibility[rows].half()))
        seen[rows] = True
    chosen = sorted(cover(shown, len(opacities), options.views[seen.is_cuda]))
    photos = load_photos([shots[index] for index in chosen], options.max_pixels)
    covered = opacities[seen].sum() > options.min_coverage * opacities.sum()
    return photos if covered else photos + rendered_views(gaussians, options)


def _visibility(renderer: Renderer, camera: Camera) -> Float[Tensor, " n"]:
    """How well the camera shows each Gaussian, from 0 to 1."""
    return (100 * renderer.lift(camera, renderer.gaussians.means.new_ones(32, 32, 1))[:, 0]).clamp(max=1)


def _novel(renderer: Renderer, cameras: list[Camera]) -> Iterator[Camera]:
    """Leaves out the cameras that show only what four earlier ones have shown."""
    times_seen = torch.zeros_like(renderer.gaussians.logit_opacities)
    for camera in cameras:
        visibility = _visibility(renderer, camera)
        if visibility @ 0.5**times_seen > 0.5**4 * visibility.sum():
            times_seen += visibility
            yield camera


def _from_inside(renderer: Renderer, selected: list[Camera]) -> list[Camera]:
    """A cube map from the middle of a hollow splat. From outside, where view selection may stay, a room is mirrored."""
    means = renderer.gaussians.means.numpy(force=True) + renderer.gaussians.origin
    centre, radius = bounding_sphere(means)
    if not selected or np.mean([np.linalg.norm(camera.centre - centre) < radius for camera in selected]) > 0.5:
        return []
    # A room is lower than it is long or wide. The six faces of a cube show all of it, even if that guess is wrong.
    offsets = sample(means) - centre
    up, *level = np.linalg.eigh(np.cov(offsets[np.linalg.norm(offsets, axis=1) <= radius].T))[1].T
    up = up if sum(tops(camera)[0] @ up for camera in selected) >= 0 else -up
    faces = [(side * to, top) for to, top in ((level[0], up), (level[1], up), (up, level[0])) for side in (1, -1)]
    cameras = [Camera.looking_at(centre, centre + radius * to, top, 210.0, 448, 448) for to, top in faces]
    return [camera for camera in cameras if np.mean(renderer.rgbd(camera)[1] > 0.25 * radius) > 0.5]
