"""Where the reference already shows what a new photo does, whatever the light."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ns_ground.features.patches import resized
from ns_ground.optimisation.corners import band_pass
from ns_ground.options import UpdateOptions
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import lift, render, render_values

Plane = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Agreement:
    """A new photo beside the reference's render, in a small picture."""

    photo: Photo
    rendered: Plane
    """(h, w, 3)"""
    weights: Plane
    """(h, w): 1 where the two have the same edges or none, and 0 where they differ or the reference is empty."""
    detailed: Plane
    """(h, w): the share of each pixel that is drawn by small Gaussians, and not by a smear or a floater."""

    def trusted(self, light_change: float) -> Plane:
        """(h, w): how far the reference is right. In another light, shadows make edges differ although it is."""
        return np.maximum(self.weights, np.float32(light_change) * self.detailed)


@torch.no_grad()
def agreement(reference: Gaussians[Tensor], photo: Photo, options: UpdateOptions) -> Agreement:
    """The weights are SSIM's structure term, of the brightness without its slow changes."""
    small = resized(photo, options.pixels)
    rendering = render(reference, small.camera)
    rendered = rendering.image.clamp(0, 1).numpy(force=True)
    drawn = band_pass(rendered)
    taken = band_pass(small.rgb / np.float32(255))
    products = (smoothed(values, options.window) for values in (drawn * taken, drawn * drawn, taken * taken))
    covariance, *variances = products
    structure = (2 * covariance + options.plain**2) / (sum(variances) + options.plain**2)
    solid = (rendering.alpha > options.solid_alpha).numpy(force=True)
    shares = lift(reference, small.camera, torch.full_like(rendering.alpha, 1 / solid.size)[..., None])[:, 0]
    detailed = render_values(reference, small.camera, (shares < options.max_share).float()).numpy(force=True)
    weights = structure.clip(min=0) * (solid & small.shown)
    return Agreement(small, rendered, weights.astype(np.float32), detailed * (solid & small.shown))


def smoothed(values: Plane, deviation: float) -> Plane:
    import cv2

    return cv2.GaussianBlur(values, (0, 0), deviation)  # type: ignore[return-value]
