"""SIFT keypoints, which need no model and do not mind a picture's roll."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Keypoints:
    pixels: NDArray[np.float64]
    """(n, 2)"""
    sizes: NDArray[np.float64]
    """(n,), diameters in pixels."""
    angles: NDArray[np.float64]
    """(n,), in radians from the picture's x axis towards its y axis."""
    descriptors: NDArray[np.float32]
    """(n, 128), unit RootSIFT."""
    strengths: NDArray[np.float64]
    """(n,)"""


def keypoints(rgb: NDArray[np.uint8], count: int, mask: NDArray[np.bool_] | None = None) -> Keypoints:
    """About the `count` strongest keypoints of a picture, or all of them if `count` is 0."""
    import cv2

    # A quarter of the usual contrast, for dim and plain rooms.
    sift = cv2.SIFT.create(count, 3, 0.01, 10, 1.6, enable_precise_upscale=True)
    allowed = None if mask is None else mask.astype(np.uint8)
    found, descriptors = sift.detectAndCompute(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), allowed)  # type: ignore[arg-type]
    rows = np.array([(*point.pt, point.size, point.angle, point.response) for point in found]).reshape(-1, 5)
    histograms = np.asarray(descriptors if found else np.empty((0, 128)), np.float32)
    rooted = np.sqrt(histograms / histograms.sum(axis=1, keepdims=True).clip(min=1))
    return Keypoints(rows[:, :2] + 0.5, rows[:, 2], np.radians(rows[:, 3]), rooted, rows[:, 4])
