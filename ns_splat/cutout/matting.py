"""A photo of the subject alone: the draft's silhouette, drawn to the photo's own edges and rid of what lay behind."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ns_splat.cutout.cropping import cropped, window_of
from ns_splat.cutout.options import CutOutOptions
from ns_splat.cutout.subject import Subject
from ns_splat.cutout.voting import visible
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import render

Planes = NDArray[np.float32]

_NOISE = 0.03  # of a colour channel that reaches from 0 to 1
_CLEAR = 0.15  # Alpha this near to 0 or 1 is noise, and is rounded.
_OCCLUDER = 0.8  # Something hides the subject if it has less than this share of the subject's depth.
_OCCLUDER_PIXELS = 20_000


def matted(photo: Photo, found: Subject, options: CutOutOptions) -> Photo:
    """The photo, transparent but for the subject. Where something hides that, it is masked."""
    draft = found.draft
    subject = found.gaussians
    rgb = np.zeros_like(photo.rgb)
    alpha = np.zeros(rgb.shape[:2], np.uint8)
    mask = np.ones(rgb.shape[:2], bool) if photo.mask is None else photo.mask.copy()
    if window := window_of(subject, photo.camera, options.margin):
        crop = cropped(photo, window, alpha.size)
        silhouette = visible(draft, found.labels, crop.camera).numpy(force=True)
        if crop.alpha is None:
            coarseness = np.sqrt(max(1.0, silhouette.size / options.close_up.pixels))
            colours, opacities = matte(
                np.divide(crop.rgb, 255, dtype=np.float32), silhouette, options.tolerance * coarseness
            )
            rgb[window] = np.rint(255 * colours * opacities[..., None])
            alpha[window] = np.rint(255 * opacities)
        else:  # The photo's own alpha is better than any that can be found for it.
            near = _blurred(silhouette, 2 * options.tolerance) > _CLEAR
            rgb[window] = crop.rgb * near[..., None]
            alpha[window] = crop.alpha * near
        mask[window] &= ~_hidden(draft, subject, crop.camera)
    return replace(photo, rgb=rgb, alpha=alpha, mask=None if mask.all() else mask)


def matte(picture: Planes, silhouette: Planes, tolerance: float) -> tuple[Planes, Planes]:
    """The subject's own colours and its alpha, from a `silhouette` whose edge is up to `tolerance` pixels off.

    A pixel near the edge mixes the subject's local colour with the background's. Its alpha is the most probable one,
    with the silhouette as the prior. Its colour follows Forte and Pitié's blur fusion (2021).
    """
    prior = _sharpened(silhouette, 0.3)
    soft = _blurred(prior, tolerance)
    front, front_variance = _local_colours(picture, soft**6, 2 * tolerance)
    back, back_variance = _local_colours(picture, (1 - soft) ** 6, 2 * tolerance)
    contrast = front - back
    doubt = 4 * soft * (1 - soft) / (front_variance + back_variance + 3 * _NOISE**2)
    evidence = np.einsum("hwc,hwc->hw", picture - back, contrast)
    alpha = ((prior + doubt * evidence) / (1 + doubt * np.einsum("hwc,hwc->hw", contrast, contrast))).clip(0, 1)
    colours = front + alpha[..., None] * (picture - back - alpha[..., None] * contrast)
    return colours.clip(0, 1), _sharpened(alpha, _CLEAR)


def _local_colours(picture: Planes, weights: Planes, reach: float) -> tuple[Planes, Planes]:
    """The weighted mean colour around each pixel, and the variance about it, summed over the channels."""
    weights = weights + np.float32(1e-6)
    moments = np.dstack([picture, np.einsum("hwc,hwc->hw", picture, picture)]) * weights[..., None]
    means = _blurred(moments, reach) / _blurred(weights, reach)[..., None]
    colours = means[..., :3]
    return colours, (means[..., 3] - np.einsum("hwc,hwc->hw", colours, colours)).clip(min=0)


def _sharpened(alpha: Planes, margin: float) -> Planes:
    return ((alpha - margin) / (1 - 2 * margin)).clip(0, 1)


def _blurred(values: Planes, deviation: float) -> Planes:
    side = 2 * round(2 * deviation) + 1
    return np.asarray(cv2.GaussianBlur(values, (side, side), deviation), np.float32)


def _hidden(draft: Gaussians[Tensor], subject: Gaussians[Tensor], camera: Camera) -> NDArray[np.bool_]:
    """The pixels in and around which something else stands before the subject."""
    small = camera.within(_OCCLUDER_PIXELS)
    scene = render(draft, small, with_depth=True)
    alone = render(subject, small, with_depth=True)
    assert scene.depth is not None and alone.depth is not None
    hidden = ((alone.alpha > 0.5) & (scene.depth < _OCCLUDER * alone.depth)).byte().numpy(force=True)
    return cv2.resize(cv2.dilate(hidden, np.ones((3, 3), np.uint8)), (camera.width, camera.height)) > 0
