"""Materials for the ray tracer."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from ns_splat.demo.tracing import Paint

PALETTE = np.array([(38, 110, 122), (226, 160, 52), (196, 78, 56), (38, 54, 86), (238, 226, 200), (112, 142, 96)]) / 255


def plain(colour: ArrayLike) -> Paint:
    return lambda points: np.broadcast_to(colour, points.shape)


def stripes(colour: ArrayLike, period: float, axis: int, depth: float = 0.3) -> Paint:
    """The colour, with paler bands across `axis`."""
    shades = np.array([colour, depth + (1 - depth) * np.asarray(colour)])
    return lambda points: shades[(np.cos(2 * np.pi * points[:, axis] / period) < -0.4).astype(int)]


def pictured(texels: np.ndarray, axes: tuple[int, int], low: ArrayLike, high: ArrayLike) -> Paint:
    """A picture (h, w, c), whose columns and rows run along `axes`, from the corner `low` to the corner `high`."""
    size = np.array(texels.shape[1::-1])

    def paint(points: np.ndarray) -> np.ndarray:
        columns, rows = ((points[:, axes] - low) * (size / np.subtract(high, low))).clip(0, size - 1).astype(int).T
        return texels[rows, columns]

    return paint


def courses(
    random: np.random.Generator, shape: tuple[int, int], piece: tuple[int, int], *colours: ArrayLike
) -> np.ndarray:
    """Texels of planks or bricks of about `piece` texels. The colours are two extremes and the joints'."""
    height, length = piece
    light, dark, joint = map(np.asarray, colours)
    texels = np.tile(joint, (*shape, 1))
    for top in range(0, shape[0], height):
        left = -random.integers(length)
        while left < shape[1]:
            right = left + int(length * random.uniform(0.7, 1.3))
            area = texels[top + 1 : top + height, max(0, left + 1) : max(0, right)]
            grain = 1 + 0.025 * random.normal(size=(len(area), 1, 1))
            area[:] = grain * (dark + (light - dark) * random.random())
            left = right
    return texels


def abstract(random: np.random.Generator, width: int, height: int, shapes: int) -> np.ndarray:
    """Texels of discs, arches and bars, from large to small."""
    colours = [tuple(colour) for colour in (255 * PALETTE).astype(int).tolist()]
    canvas = Image.new("RGB", (width, height), colours[4])
    draw = ImageDraw.Draw(canvas)
    for size in min(width, height) * np.geomspace(0.4, 0.06, shapes):
        x, y = random.uniform(0, [width, height])
        fill = colours[random.integers(len(colours))]
        start = 90 * int(random.integers(4))
        if random.random() < 0.65:
            draw.pieslice(
                [x - size, y - size, x + size, y + size], start, start + 90 * int(random.integers(1, 5)), fill
            )
        else:
            wide, high = size * random.permutation([1, 0.25])
            draw.rectangle([x - wide, y - high, x + wide, y + high], fill)
    return np.asarray(canvas) / 255
