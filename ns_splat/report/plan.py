"""A scene from above, as a map of points and cameras. Unlike a render, it shows a room through its ceiling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.overview import is_subject, level_axes

Colour = tuple[int, int, int]

_TINTS = ((25, 140, 240), (245, 165, 25), (50, 200, 80), (190, 80, 230), (25, 205, 205), (225, 225, 70))
_SIZE = np.array([900, 600])
_GROUND = (24, 26, 32)
_ARROW = 26


def tint(index: int) -> Colour:
    """The colour of an input in the reports and the viewer. Red is kept for what was refused."""
    return _TINTS[index % len(_TINTS)]


def plan(
    up: np.ndarray, clouds: Sequence[tuple[np.ndarray, Colour]], cameras: Sequence[tuple[Camera, Colour]] = ()
) -> np.ndarray:
    """The map as RGB bytes, without the sky. Each cloud of world points (n, 3) shines where it is dense."""
    samples = [sample(points, 100_000) for points, _ in clouds]
    everything = np.concatenate(samples)
    everything = everything[is_subject(everything)]
    level = level_axes(up)
    flat = everything @ level.T
    flat = flat.clip(*np.quantile(flat, [0.05, 0.95], axis=0))
    right = np.linalg.svd(flat - flat.mean(axis=0), full_matrices=False)[2][0] @ level
    axes = np.stack([right, np.cross(right, up)])
    eyes = np.reshape([camera.centre for camera, _ in cameras], (-1, 3)) @ axes.T
    bounds = np.concatenate([np.quantile(everything @ axes.T, [0.02, 0.98], axis=0), eyes])
    middle = (bounds.min(axis=0) + bounds.max(axis=0)) / 2
    spans = np.ptp(bounds, axis=0)
    scale = 0.85 / (float((spans / _SIZE).max()) or 1.0)

    image = np.full((*_SIZE[::-1], 3), _GROUND, float)
    for points, (_, colour) in zip(samples, clouds, strict=True):
        x, y = ((points @ axes.T - middle) * scale + _SIZE / 2).T
        density = np.histogram2d(y, x, _SIZE[::-1] // 2, [(0, _SIZE[1]), (0, _SIZE[0])])[0]
        shine = 1 - np.exp(-density * np.count_nonzero(density) / max(1, density.sum()))
        image += shine.repeat(2, axis=0).repeat(2, axis=1)[..., None] * colour
    picture = Image.fromarray(image.clip(0, 255).astype(np.uint8))
    for eye, (camera, colour) in zip((eyes - middle) * scale + _SIZE / 2, cameras, strict=True):
        x, y = axes @ camera.camera_from_world.rotation[2]
        angles = np.arctan2(y, x) + np.array([-0.45, 0.45])
        corners = [eye, *(eye + _ARROW * np.column_stack([np.cos(angles), np.sin(angles)]))]
        ImageDraw.Draw(picture).polygon([tuple(corner) for corner in corners], colour, _GROUND)
    return np.asarray(picture)
