"""The reference as seen from cameras that it was not trained for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

import shared_cuda
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import parameters_of, view_of
from ns_splat.scene.viewing import viewing_distance

_NEAR = 0.25  # Of the distance to the subject. Beside its own cameras, a splat is veiled by floaters.
SOLID = 0.6
"""The alpha from which a pixel shows a surface."""


def distance_to(gaussians: Gaussians[Tensor], cameras: list[Camera]) -> float:
    return viewing_distance(
        gaussians.means[:: 1 + len(gaussians) // 2000].numpy(force=True) + gaussians.origin, cameras
    )


def clear_view(gaussians: Gaussians[Tensor], camera: Camera, coarse: bool = False) -> shared_cuda.View:
    """Without what is very near. A `coarse` view has pixels far larger than the Gaussians, which must not swell."""
    view = view_of(gaussians, camera)
    return replace(view, near=_NEAR * distance_to(gaussians, [camera]), antialiased=coarse or view.antialiased)


@torch.no_grad()
def draw(gaussians: Gaussians[Tensor], camera: Camera) -> tuple[Float[Tensor, "h w 3"], NDArray[np.float32]]:
    """Colours, and depths that are NaN where there is no surface."""
    drawn = shared_cuda.rasterise(parameters_of(gaussians), clear_view(gaussians, camera), with_depth=True)
    assert drawn.depth is not None
    return drawn.image, drawn.depth.where(drawn.alpha > SOLID, torch.nan).numpy(force=True)


def surface(camera: Camera, depths: NDArray[np.float32], pixels: NDArray[np.float64]) -> NDArray[np.float64]:
    """The world points (n, 3) behind pixel positions (n, 2). `depths` covers the picture at any resolution."""
    size = np.array(depths.shape[::-1])
    columns, rows = (pixels / [camera.width, camera.height] * size).astype(int).clip(0, size - 1).T
    return camera.camera_from_world.inverse().apply(camera.rays(pixels) * depths[rows, columns, None])


def cell_centres(camera: Camera, rows: int, columns: int) -> NDArray[np.float64]:
    """The pixel positions (rows * columns, 2) of a grid that covers the picture, row by row."""
    x, y = np.meshgrid((np.arange(columns) + 0.5) / columns, (np.arange(rows) + 0.5) / rows)
    return np.column_stack([x.ravel() * camera.width, y.ravel() * camera.height])
