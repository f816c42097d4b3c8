"""Whether two splats show the same thing where a similarity puts them together."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ns_graphreg.overlap import SAME_DEPTH, Overlap, Twin
from ns_splat.scene.extent import sample

_ALIKE = 0.6  # local correlation
_CLIPPED = 0.97


@dataclass(frozen=True, eq=False)
class Agreement:
    extent: float
    """The share of the compared pictures where both have detail at the same depth."""
    likeness: float
    """The median, over those pixels, of the two pictures' local correlation. A wrong place can make some things
    coincide, such as equal chairs, but it rarely makes most of them."""
    conflict: float
    """As an Overlap's."""
    gain: NDArray[np.float64]
    """Per colour, what makes the moving part as bright as the fixed one."""
    points: NDArray[np.float64]
    """A few that both have seen, in the moving part's frame."""


def agreement(overlap: Overlap, twins: Iterable[Twin]) -> Agreement:
    extent, correlations, brightness = 0.0, [torch.zeros(1)], np.full((2, 3), 1e-6)
    for twin in twins:
        compared = twin.both & (twin.gap.abs() < SAME_DEPTH) & (twin.details[1].amin(dim=0) > 1)
        extent += float(compared.float().mean()) / len(overlap.views)
        correlations.append(twin.correlation[compared].cpu())
        colours = torch.stack([twin.own.rgb, twin.other.rgb])
        alike = compared & (twin.correlation > _ALIKE) & (colours.amax(dim=0).permute(2, 0, 1) < _CLIPPED).all(dim=0)
        sums = (alike.flatten().float() @ colours.flatten(1, 2)).numpy(force=True)
        brightness += sums if twin.of_fixed else sums[::-1]
    likeness, gain = max(0.0, float(torch.cat(correlations).median())), brightness[0] / brightness[1]
    return Agreement(extent, likeness, overlap.conflict, gain, sample(overlap.points, 100))
