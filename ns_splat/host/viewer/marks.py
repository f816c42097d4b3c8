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
_LINE, _FAR_OFF = 1.5, 1e5  # pixels


@dataclass(frozen=True, eq=False)
class Marks:
    points: ArrayLike
    """(n, 3), in the world."""
    colour: Colour
    radius: float = 0
    links: Sequence[Sequence[int]] = ()
    """Pairs of points."""


def marked(rgb: Tensor, camera: Camera, marks: Sequence[Marks]) -> Tensor:
    if not marks:
        return rgb
    picture, pixel = Image.fromarray(as_bytes(rgb)), camera.height / _HEIGHT
    pen = ImageDraw.Draw(picture)
    for each in marks:
        points, links = np.asarray(each.points).reshape(-1, 3), np.array(each.links, int).reshape(-1, 2)
        pixels, depths = camera.project(points)
        usable = (depths > 0) & (np.abs(pixels) < _FAR_OFF).all(axis=1)
        for ends in pixels[links[usable[links].all(axis=1)]]:
            pen.line(ends.ravel().tolist(), each.colour, max(1, round(_LINE * pixel)))
        for centre in pixels[camera.sees(points)] if each.radius else ():
            pen.ellipse([*(centre - each.radius * pixel), *(centre + each.radius * pixel)], each.colour)
    return torch.from_numpy(np.array(picture)).to(rgb) / 255
