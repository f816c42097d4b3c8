"""A collection's photos in the reference's light, so that the splat keeps one look."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ns_ground.options import UpdateOptions
from ns_ground.update.agreement import Agreement, Plane, smoothed
from ns_splat.scene.photo import Photo

_DARK = 0.02  # Added to both sides of a ratio, so that black pixels have one.
_STRIDE = 7  # pixels. Neighbours in a blurred picture say the same.


def exposures(agreements: Sequence[Agreement], options: UpdateOptions) -> Plane:
    """(photos, 3): the log gains that make the photos as bright as the reference, where the two agree.

    A photo that shows little of the reference gets the gain of the whole collection.
    """
    weights = [each.weights**options.strictness for each in agreements]
    shares = np.array([[own.mean()] for own in weights])
    medians = [_median(_ratios(each, options.window), own) for own, each in zip(weights, agreements, strict=True)]
    sums = shares * medians
    common = sums.sum(axis=0) / (shares.sum() + 1e-9)
    return (sums + options.least_support * common) / (shares + options.least_support)


def light_change(agreements: Sequence[Agreement], options: UpdateOptions) -> float:
    """From 0, if the photos have the reference's colours where they have its edges, to 1 for another light."""
    changes = [np.empty(0)]
    for each in agreements:
        agreeing = np.minimum(each.weights, each.detailed) > options.agreeing
        changes.append(np.abs(_ratios(each, options.window)).mean(axis=2)[agreeing][::_STRIDE])
    typical = float(np.median(pooled)) if len(pooled := np.concatenate(changes)) else 0.0
    return float(np.interp(typical, options.other_light, [0, 1]))


def relit(photo: Photo, compared: Agreement, log_gain: Plane, change: float, options: UpdateOptions) -> Photo:
    """The photo times a gain that varies across it, as far as the light has changed.

    The gain is found from coarse to fine, so what the reference does not show takes that of its surroundings.
    The edges of other shadows remain, and are masked.
    """
    import cv2

    weights = compared.trusted(change) ** options.strictness
    ratios = _ratios(compared, options.light_reaches[-1])
    field = np.broadcast_to(log_gain, ratios.shape).astype(np.float32)
    for reach in options.light_reaches:
        support = smoothed(weights, reach)[..., None] + options.least_support
        field += smoothed(weights[..., None] * (ratios - field), reach) / support
    gains = np.exp(log_gain + change * (field - log_gain)).astype(np.float32)
    lit = (photo.rgb + np.float32(255 * _DARK)) * cv2.resize(gains, photo.rgb.shape[1::-1]) - 255 * _DARK
    rgb = np.rint(lit).clip(0, 255 if photo.alpha is None else photo.alpha[..., None]).astype(np.uint8)
    shadows = (change * compared.detailed > 0.5) & (compared.weights < options.agreeing)
    if not shadows.any():
        return replace(photo, rgb=rgb)
    kept = cv2.resize(shadows.astype(np.uint8), photo.rgb.shape[1::-1]) == 0
    return replace(photo, rgb=rgb, mask=kept if photo.mask is None else kept & photo.mask)


def _median(ratios: Plane, weights: Plane) -> Plane:
    """(3,): each channel's weighted median. A plain passer-by before plain ground agrees, and would shift a mean."""
    values = ratios.reshape(-1, 3)
    order = values.argsort(axis=0)
    totals = weights.ravel()[order].cumsum(axis=0)
    return np.take_along_axis(values, order, axis=0)[(totals >= totals[-1] / 2).argmax(axis=0), range(3)]


def _ratios(compared: Agreement, blur: float) -> Plane:
    """(h, w, 3): the log of the reference's colours over the photo's."""
    taken = smoothed(np.divide(compared.photo.rgb, 255, dtype=np.float32), blur)
    return np.log((smoothed(compared.rendered, blur) + _DARK) / (taken + _DARK))
