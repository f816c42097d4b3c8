"""What a splat without photos is trained on: its own renders, a piece at a time, from a new view at every step."""

from __future__ import annotations

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ns_splat.progress import track
from ns_splat.scene import extent
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import shown_weights
from ns_splat.shrinking.pieces import PIECE, pieces_of
from ns_splat.shrinking.views import RandomViews

TUNED_PIECE = 8 * PIECE
"""The most Gaussians of the input that a step draws."""
_WEIGHING_VIEWS = 64
_WEIGHING_PIXELS = 384**2


class FreshViews:
    """The original in pieces, each of which is seen alone and from all sides.

    A piece is a box that no merge crosses. If each box keeps its colours and its alpha, so does the whole splat.
    """

    def __init__(self, original: Gaussians[Tensor], seed: int) -> None:
        self.original = original
        self.seed = seed
        means = original.means.numpy(force=True)
        radius = extent.bounding_sphere(means)[1]
        pieces = pieces_of(means, TUNED_PIECE)
        self._rows = [torch.from_numpy(rows).to(original.means.device) for rows in pieces]
        self.views = [RandomViews(original[extent.sample(rows)].numpy(), radius) for rows in self._rows]

    def piece(self, index: int) -> Gaussians[Tensor]:
        return self.original[self._rows[index]]

    def shown(self) -> np.ndarray:
        """Each Gaussian's blend weight over some views of its piece."""
        weights = torch.zeros_like(self.original.logit_opacities)
        for index, rows in enumerate(track(self._rows, "Finding hidden Gaussians")):
            cameras = self.views[index].cameras(_WEIGHING_VIEWS, self.seed, 0)
            weights[rows] = shown_weights(self.piece(index), cameras, _WEIGHING_PIXELS)
        return weights.numpy(force=True)

    def pieces_at(self, points: Float[Tensor, "n 3"]) -> Int[Tensor, " n"]:
        """The piece whose box holds each point, or is nearest to it."""
        boxes = (self.original.means[rows].aminmax(dim=0) for rows in self._rows)
        distances = [(points - points.clamp(low, high)).norm(dim=1) for low, high in boxes]
        return torch.stack(distances).argmin(dim=0)
