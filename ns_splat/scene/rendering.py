"""Gaussians and cameras, handed to the kernels."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

import shared_cuda
from ns_splat.scene import levels
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.photo import Photo


def parameters_of(gaussians: Gaussians[Tensor]) -> shared_cuda.Parameters:
    return shared_cuda.Parameters(**gaussians.parameters())


def view_of(gaussians: Gaussians[Tensor], camera: Camera) -> shared_cuda.View:
    """The camera relative to the Gaussians' origin, which is taken out before float32 can lose anything."""
    pose = camera.camera_from_world
    rows = np.column_stack([pose.rotation, pose.apply(gaussians.origin)]).astype(np.float32)
    return shared_cuda.View(
        shared_cuda.upload(rows, gaussians.means.device),
        float(camera.fx),
        float(camera.fy),
        float(camera.cx),
        float(camera.cy),
        int(camera.width),
        int(camera.height),
        antialiased=gaussians.antialiased,
    )


def render(
    gaussians: Gaussians[Tensor] | InstancedScene[Tensor],
    camera: Camera,
    background: Float[Tensor, "3"] | None = None,
    with_depth: bool = False,
) -> shared_cuda.Rendering:
    """The Gaussians' colours over a background that is black by default."""
    scene = gaussians if isinstance(gaussians, InstancedScene) else InstancedScene(gaussians)
    plain = parameters_of(scene.background)
    view = view_of(scene.background, camera)
    instances = scene.instances if scene.full_detail else levels.selections(scene, camera, view)
    return shared_cuda.rasterise(plain, view, instances=instances, background=background, with_depth=with_depth)


def render_values(gaussians: Gaussians[Tensor], camera: Camera, values: Float[Tensor, " n"]) -> Float[Tensor, "h w"]:
    """One value for each Gaussian, blended as colours are."""
    view = view_of(gaussians, camera)
    return shared_cuda.rasterise(parameters_of(gaussians), view, features=values[:, None]).image[..., 0]


def as_bytes(image: Float[Tensor, "h w 3"]) -> np.ndarray:
    return (image.clamp(0, 1) * 255).round().byte().contiguous().numpy(force=True)


def lift(gaussians: Gaussians[Tensor], camera: Camera, values: Float[Tensor, "h w c"]) -> Float[Tensor, "n c"]:
    """Each Gaussian's sum over the pixels of its blend weight times `values`."""
    return shared_cuda.lift(parameters_of(gaussians), view_of(gaussians, camera), values)


def shown_weights(
    gaussians: Gaussians[Tensor], views: Iterable[Camera | Photo], pixels: int = 40_000
) -> Float[Tensor, " n"]:
    """Each Gaussian's blend weight over all the views, in their own pixels, but for a photo's masked ones.

    Each is drawn in at most `pixels`.
    """
    weights = torch.zeros_like(gaussians.logit_opacities)
    for view in views:
        camera, mask = (view.camera, view.mask) if isinstance(view, Photo) else (view, None)
        small = camera.within(pixels)
        areas = weights.new_full((small.height, small.width), camera.fx * camera.fy / (small.fx * small.fy))
        if mask is not None:
            areas *= 1 - F.adaptive_max_pool2d(torch.from_numpy(~mask)[None].to(weights), areas.shape)[0]
        weights += lift(gaussians, small, areas[..., None])[:, 0]
    return weights


def depths_under(
    gaussians: Gaussians[Tensor], camera: Camera, depth: Float[Tensor, "h w"]
) -> tuple[Float[Tensor, " n"], Float[Tensor, " n"]]:
    """The depth of each Gaussian's centre, and `depth` at the pixel that is nearest to it."""
    pose = view_of(gaussians, camera).camera_from_world
    x, y, z = torch.addmm(pose[:, 3:], pose[:, :3], gaussians.means.T)
    columns = (x / z * camera.fx + camera.cx).nan_to_num_().clamp_(0, camera.width - 1).long()
    rows = (y / z * camera.fy + camera.cy).nan_to_num_().clamp_(0, camera.height - 1).long()
    return z, depth.flatten()[rows * camera.width + columns]


def image_coordinates(
    view: shared_cuda.View, points: Float[Tensor, "3 n"]
) -> tuple[Float[Tensor, "2 n"], Float[Tensor, " n"]]:
    """Where points fall in a picture that reaches from -1 to 1, and their depths. Those behind it fall far outside."""
    local = torch.addmm(view.camera_from_world[:, 3:], view.camera_from_world[:, :3], points)
    coordinates = local[:2] / local[2].clamp_min(1e-20)
    coordinates[0].mul_(2 * view.fx / view.width).add_(2 * view.cx / view.width - 1)
    coordinates[1].mul_(2 * view.fy / view.height).add_(2 * view.cy / view.height - 1)
    return coordinates.clamp_(-3, 3), local[2]


def unprojected(view: shared_cuda.View, depth: Float[Tensor, "h w"]) -> Float[Tensor, "3 h w"]:
    """The point at each pixel's depth."""
    x = (torch.arange(view.width, device=depth.device) + 0.5 - view.cx) / view.fx
    y = (torch.arange(view.height, device=depth.device) + 0.5 - view.cy) / view.fy
    local = torch.stack([depth * x, depth * y[:, None], depth]).flatten(1)
    pose = view.camera_from_world
    return (pose[:, :3].T @ (local - pose[:, 3:])).view(3, *depth.shape)
