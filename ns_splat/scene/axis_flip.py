"""Mirrors and half turns, which take Gaussians from one convention of axes to another."""

import numpy as np
from numpy.typing import ArrayLike

from ns_splat.scene import harmonics
from ns_splat.scene.gaussians import Gaussians, turning


class AxisFlip:
    """Reverses some axes, exactly. It is its own inverse."""

    def __init__(self, signs: ArrayLike) -> None:
        self.xyz = np.array(signs, np.float32)
        # A mirror does to an ellipsoid what a half turn about the mirror's normal does.
        kept = self.xyz * self.xyz.prod() > 0
        self.wxyz = turning(*((1, 0, 0, 0) if kept.all() else (0, *map(int, kept)))).astype(np.float32)
        turn = harmonics.rotation_matrix(np.diag(self.xyz).astype(np.float64), harmonics.MAX_DEGREE)
        self.sh = np.sign(turn.diagonal()).astype(np.float32)

    def in_place(self, block: Gaussians[np.ndarray]) -> None:
        block.means[...] *= self.xyz
        block.wxyz[...] = block.wxyz @ self.wxyz.T
        block.sh.reshape(len(block), -1)[...] *= np.tile(self.sh[: block.sh.shape[2]], 3)
