"""How a camera has shaded its photos: darker towards the corners, and with a tone curve for each."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.captures.transforms import read_json
from ns_splat.files.refusal import blaming

RESPONSES = "responses.json"
"""The file beside a COLMAP model that holds them, by the photos' names."""
MIDDLE_GREY = 118.0
"""The value that a tone curve leaves as it is."""


@dataclass(frozen=True)
class Response:
    """In logarithms of values over middle grey, `undone = contrast * stored + a r^2 + b r^4`, less the mean falloff."""

    contrast: float = 1.0
    a: float = 0.0
    b: float = 0.0

    def undone(self, rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """For an undistorted photo of any size."""
        height, width = rgb.shape[:2]
        rows, columns = np.ogrid[0.5:height, 0.5:width]
        squares = squared_radii(columns, rows, width, height).astype(np.float32)
        tones = (MIDDLE_GREY * (np.arange(256) / MIDDLE_GREY) ** self.contrast).astype(np.float32)
        falloff = squares * (self.a + self.b * squares)
        gains = np.exp(falloff - falloff.mean())
        return np.rint(tones[rgb] * gains[..., None]).clip(max=255).astype(np.uint8)


def squared_radii(x: np.ndarray, y: np.ndarray, width: int, height: int) -> np.ndarray:
    """`r^2` of pixel positions, which is 0 in the middle of the picture and 1 in its corners."""
    return ((2 * x - width) ** 2 + (2 * y - height) ** 2) / (width**2 + height**2)


def read_responses(folder: Path) -> dict[str, Response]:
    if not (folder / RESPONSES).is_file():
        return {}
    with blaming(folder / RESPONSES, TypeError):
        return {name: Response(*map(float, terms)) for name, terms in read_json(folder / RESPONSES).items()}


def write_responses(folder: Path, names: Sequence[str], responses: Sequence[Response | None]) -> None:
    terms = {name: astuple(response) for name, response in zip(names, responses, strict=True) if response}
    if terms:
        (folder / RESPONSES).write_text(json.dumps(terms, indent=1))
