"""What holds back the parameters that few photos leave free: sizes, steps, and view-dependent colour."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import image_coordinates, view_of
from ns_splat.scene.viewing import SKY_DISTANCE, evenly_spaced, likely_viewpoints
from shared_cuda import nearest, upload

INVISIBLE = -20.0
"""A logit of opacity."""
_BY_VIEWPOINT = 0.2  # A deviation, as a share of the distance to the nearest camera, or place between cameras,
_BY_PHOTO = 0.08  # and as a share of the depth in the nearest photo that has the Gaussian in view.
_ENOUGH = 20_000  # Fewer Gaussians must be larger than that, to cover the pictures.
_CAMERAS = 16
_STEP_FACTORS = 0.1, 5.0  # The least and the greatest factor on the step of a position.
_MARGIN = 1.1  # A picture counts as this much wider.


def size_limits(gaussians: Gaussians[Tensor], cameras: Sequence[Camera], budget: int) -> Float[Tensor, "n 1"]:
    """The largest `log_scales` that the Gaussians should have.

    A large Gaussian can hide behind the surfaces in every photo and stop up their gaps. From the side, its centre sorts
    in front of them, and it veils the picture.
    """
    viewpoints = gaussians.means.new_tensor(likely_viewpoints(cameras) - gaussians.origin)
    limits = _BY_VIEWPOINT * nearest(viewpoints, gaussians.means, 1)[0][:, 0]
    by_photo = _BY_PHOTO * math.sqrt(max(1.0, _ENOUGH / max(1, budget)))
    columns = gaussians.means.T.contiguous()
    for camera in evenly_spaced(cameras, _CAMERAS):
        coordinates, depths = image_coordinates(view_of(gaussians, camera), columns)
        in_view = (torch.maximum(*coordinates.abs_()) < _MARGIN) & (depths > 0)
        limits = limits.minimum((by_photo * depths).where(in_view, limits))
    return limits.clamp_min(1e-30).log()[:, None]


def step_factors(gaussians: Gaussians[Tensor]) -> Float[Tensor, "n 1"]:
    """Each Gaussian's size over the median size. A size is the geometric mean of the two longest axes.

    With one rate for all positions, small Gaussians jitter while large ones hardly move.
    """
    log_scales = gaussians.log_scales
    log_sizes = (log_scales.sum(dim=1, keepdim=True) - log_scales.amin(dim=1, keepdim=True)) / 2
    return (log_sizes - log_sizes.median()).exp().clamp(*_STEP_FACTORS)


def in_sky(gaussians: Gaussians[Tensor], cameras: Sequence[Camera], viewing_distance: float) -> Bool[Tensor, " n"]:
    """The Gaussians that are far beyond all the cameras."""
    centres = np.stack([camera.centre for camera in cameras]) - gaussians.origin
    middle = centres.mean(axis=0)
    reach = np.linalg.norm(centres - middle, axis=1).max() + 0.8 * SKY_DISTANCE * viewing_distance
    return (gaussians.means - upload(middle.astype(np.float32), gaussians.means.device)).norm(dim=1) > reach


@contextmanager
def hidden(gaussians: Gaussians[Tensor], rows: Bool[Tensor, " n"]) -> Iterator[None]:
    """Those Gaussians are not drawn in the block."""
    logits = gaussians.logit_opacities
    before = logits.clone()
    logits.masked_fill_(rows, INVISIBLE)
    try:
        yield
    finally:
        torch.where(rows, before, logits, out=logits)


def decay_harmonics(gaussians: Gaussians[Tensor], amount: float) -> None:
    """Shrinks view-dependent colour by the factor `exp(-amount)`."""
    factors = gaussians.sh.new_full(gaussians.sh.shape[2:], math.exp(-amount))
    factors[:1].fill_(1)
    gaussians.sh.mul_(factors)
