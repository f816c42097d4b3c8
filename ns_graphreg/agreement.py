"""Whether two splats show the same thing where a similarity puts them together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ns_graphreg.overlap import SAME_DEPTH, Overlap
from ns_splat.scene.extent import sample
from ns_splat.scene.similarity import Similarity

_ALIKE = 0.6  # local correlation
_CLIPPED = 0.97


@dataclass(frozen=True, eq=False)
class Agreement:
    support: float
    """The share of the compared pictures that shows the same detail at the same depth."""
    share: float
    """Of the pixels where both have detail at the same depth, those where it is the same detail."""
    conflict: float
    """As an Overlap's."""
    gain: NDArray[np.float64]
    """Per colour, what makes the moving part as bright as the fixed one."""
    points: NDArray[np.float64]
    """A few that both have seen, in the moving part's frame."""


def agreement(overlap: Overlap, fixed_from_moving: Similarity, factor: int = 4) -> Agreement:
    support, detailed, brightness = 0.0, 0.0, np.full((2, 3), 1e-6)
    for twin in overlap.twins(fixed_from_moving, factor):
        compared = twin.both & (twin.gap.abs() < SAME_DEPTH) & (twin.details[1].amin(dim=0) > 1)
        same = compared & (twin.correlation > _ALIKE)
        support, detailed = support + float(same.float().mean()), detailed + float(compared.float().mean())
        colours = torch.stack([twin.own.rgb[same], twin.other.rgb[same]])
        sums = colours[:, colours.amax(dim=(0, 2)) < _CLIPPED].sum(dim=1).numpy(force=True)
        brightness += sums if twin.of_fixed else sums[::-1]
    share, gain = support / max(detailed, 1e-9), brightness[0] / brightness[1]
    return Agreement(support / max(1, len(overlap.views)), share, overlap.conflict, gain, sample(overlap.points, 100))
