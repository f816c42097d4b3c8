"""What training looks at: photos in memory, and sparse points."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene.camera import Camera


@dataclass(frozen=True, eq=False)
class Photo:
    """An undistorted photo and the pinhole camera of exactly its size."""

    name: str
    camera: Camera
    rgb: NDArray[np.uint8]
    """(h, w, 3). With `alpha`, already composited on black."""
    alpha: NDArray[np.uint8] | None = None
    """(h, w), where the photo is partly transparent: there is nothing to be seen where it is 0."""
    mask: NDArray[np.bool_] | None = None
    """(h, w), where some pixels must be ignored: those that are False."""

    @property
    def shown(self) -> NDArray[np.bool_]:
        """(h, w): the pixels that are neither masked nor transparent."""
        kept = np.ones(self.rgb.shape[:2], bool) if self.mask is None else self.mask
        return kept if self.alpha is None else kept & (self.alpha > 127)

    @property
    def wholly_masked(self) -> bool:
        return self.mask is not None and not self.mask.any()


@dataclass(frozen=True, eq=False)
class Points:
    """Coloured points in the world."""

    positions: NDArray[np.float64]
    """(n, 3)"""
    rgb: NDArray[np.uint8]
    """(n, 3)"""
