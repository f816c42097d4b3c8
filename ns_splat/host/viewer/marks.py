"""Points and lines drawn into a render. The page's own shapes would be hidden inside objects and behind floaters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from torch import Tensor

from ns_splat.report.plan import Colour
from ns_splat.scene.camera import Camera
from ns_splat.scene.rendering import as_bytes

_HEIGHT = 500  # Marks grow with the picture, and have their stated sizes in one of this height.
_LINE = 1.5  # pixels
_LETTERS = 18  # pixels
_FAR_OFF = 1e5  # pixels


@dataclass(frozen=True, eq=False)
class Marks:
    """Dots of one colour, and lines between them."""

    points: ArrayLike
    """(n, 3), in the world."""
    colour: Colour
    radius: float = 0
    links: Sequence[Sequence[int]] = ()
    """Pairs of points."""


def marked(rgb: Tensor, camera: Camera, marks: Sequence[Marks]) -> Tensor:
    if not marks:
        return rgb
    picture = Image.fromarray(as_bytes(rgb))
    pixel = camera.height / _HEIGHT
    pen = ImageDraw.Draw(picture)
    for each in marks:
        points = np.asarray(each.points).reshape(-1, 3)
        links = np.array(each.links, int).reshape(-1, 2)
        pixels, depths = camera.project(points)
        usable = (depths > 0) & (np.abs(pixels) < _FAR_OFF).all(axis=1)
        for ends in pixels[links[usable[links].all(axis=1)]]:
            pen.line(ends.ravel().tolist(), each.colour, max(1, round(_LINE * pixel)))
        for centre in pixels[camera.sees(points)] if each.radius else ():
            pen.ellipse([*(centre - each.radius * pixel), *(centre + each.radius * pixel)], each.colour)
    return torch.from_numpy(np.array(picture)).to(rgb) / 255


def divided(rgb: Tensor, column: int, left: str, right: str) -> Tensor:
    """The picture with a line at `column`, and the names of the two sides at its top."""
    picture = Image.fromarray(as_bytes(rgb))
    size = max(8, round(_LETTERS * min(picture.size) / _HEIGHT))
    pen = ImageDraw.Draw(picture)
    pen.line([column, 0, column, picture.height], "white", 2)
    for name, side, anchor in ((left, -1, "ra"), (right, 1, "la")):
        place = (column + side * size, size)
        box = np.add(pen.textbbox(place, name, anchor=anchor, font_size=size), np.array([-1, -1, 1, 1]) * size / 3)
        pen.rounded_rectangle(box.tolist(), size / 4, "black")
        pen.text(place, name, "white", anchor=anchor, font_size=size)
    return torch.from_numpy(np.array(picture)).to(rgb) / 255
