"""Whether two splats show the same thing where a pose puts them together."""

from dataclasses import dataclass

import numpy as np
import torch

from ns_graphreg.verification.overlap import Overlap, RenderPair
from ns_splat.scene.extent import sample
from ns_splat.scene.similarity import Similarity, Vectors

_CLIPPED = 0.97  # of white. A brighter pixel says nothing of the exposure.


@dataclass(frozen=True, eq=False)
class Agreement:
    coverage: float
    """The share of the compared pixels where both have detail at the same depth."""
    ncc: float
    """The median, over those pixels, of the local normalised cross-correlation. A wrong pose can make some things
    coincide, such as equal chairs, but it rarely makes most of them."""
    conflict: float
    """The share of the surface that lies where the other splat saw through to something else."""
    gain: Vectors
    """Per colour, the factor that makes the moving part as bright as the fixed one."""
    points: Vectors
    """A few points that both have seen, in the moving part's frame."""


def agreement(overlap: Overlap, renders: list[RenderPair]) -> Agreement:
    coverage = 0.0
    correlations = [torch.zeros(1)]
    brightness = np.full((2, 3), 1e-6)
    for pair in renders:
        compared = pair.both & (pair.gap.abs() < pair.options.same_depth) & (pair.details[1].amin(dim=0) > 1)
        coverage += float(compared.float().mean()) / len(overlap.views)
        correlations.append(pair.ncc[compared].cpu())
        colours = torch.stack([pair.own.rgb, pair.other.rgb])
        unclipped = (colours.amax(dim=0).permute(2, 0, 1) < _CLIPPED).all(dim=0)
        alike = compared & unclipped & (pair.ncc > pair.options.exposure_ncc)
        sums = (alike.flatten().float() @ colours.flatten(1, 2)).numpy(force=True)
        brightness += sums if pair.of_fixed else sums[::-1]
    ncc = max(0.0, float(torch.cat(correlations).median()))
    return Agreement(coverage, ncc, overlap.conflict, brightness[0] / brightness[1], sample(overlap.points, 100))


def ncc_at(overlap: Overlap, fixed_from_moving: Similarity, factor: int) -> float:
    """The NCC of a pose in the overlap's views, `factor` times smaller along each side."""
    return agreement(overlap, overlap.render(fixed_from_moving, factor)).ncc
