"""Blending depth: how many Gaussians a pixel takes in before it is covered. Rendering costs time for each."""

from __future__ import annotations

import math

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import parameters_of, view_of
from shared_cuda.projection import DEPTH, INVERSE_HEIGHT, INVERSE_WIDTH, REACH, Y, project

# As in the kernels.
_LOG_MIN_ALPHA = math.log(1 / 255)
_LOG_MIN_TRANSMITTANCE = math.log(1e-4)
_PAIRS = 500_000  # of a Gaussian and a pixel, held at once


@torch.no_grad()
def blending_depth(gaussians: Gaussians[Tensor], camera: Camera, stride: int = 1) -> Int[Tensor, "h w"]:
    """At the middle of each square of `stride` pixels."""
    footprints = project(parameters_of(gaussians), view_of(gaussians, camera), coloured=False)[0]
    footprints = footprints[footprints[:, REACH] > 0]
    footprints = footprints[footprints[:, DEPTH].argsort(stable=True)]
    footprints[:, : Y + 1] /= stride
    footprints[:, [INVERSE_WIDTH, INVERSE_HEIGHT]] *= stride
    height, width = max(1, camera.height // stride), max(1, camera.width // stride)

    counts = torch.zeros(height * width, dtype=torch.long, device=footprints.device)
    passing = torch.zeros_like(counts, dtype=torch.float64)  # The logarithm of each pixel's transmittance.
    sides = 2 * footprints[:, REACH, None] / footprints[:, [INVERSE_WIDTH, INVERSE_HEIGHT]]
    batches = sides.minimum(sides.new_tensor([width, height])).prod(dim=1).double().cumsum(dim=0) // _PAIRS
    for batch in footprints.split(batches.unique_consecutive(return_counts=True)[1].tolist()):
        pixels, alphas = _covered(batch, height, width)
        still_open = (passing[pixels] > _LOG_MIN_TRANSMITTANCE).nonzero()[:, 0]
        pixels, order = pixels[still_open].sort(stable=True)
        absorbed = (-alphas[still_open[order]]).log1p().double()
        sums = torch.zeros_like(passing).index_add_(0, pixels, absorbed)
        # The running sum goes through all pixels in turn, so the earlier pixels' part is taken out.
        in_front = absorbed.cumsum(dim=0) - absorbed + (passing + sums - sums.cumsum(dim=0))[pixels]
        counts.index_add_(0, pixels, (in_front > _LOG_MIN_TRANSMITTANCE).long())
        passing += sums
    return counts.view(height, width)


def top_of(*depths: Tensor) -> int:
    """A round number for the end of the heat map's scale, which few pixels pass."""
    return 20 * max(1, math.ceil(max(np.quantile(each.numpy(force=True), 0.99) for each in depths) / 20))


def heat(shares: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape 3"]:
    """Colours for 0 to 1, from black to yellow."""
    from matplotlib import colormaps

    return torch.from_numpy(colormaps["inferno"](shares.numpy(force=True))[..., :3]).to(shares)


def _covered(footprints: Tensor, height: int, width: int) -> tuple[Int[Tensor, " m"], Float[Tensor, " m"]]:
    """The pixels that each footprint reaches, footprint by footprint, and its alpha there."""
    owners, rows = _within(footprints[:, Y], footprints[:, REACH] / footprints[:, INVERSE_HEIGHT], height)
    x, y, inverse_width, shear, inverse_height, _, _, reach = footprints[owners].unbind(1)
    dy = rows + 0.5 - y
    room = (reach.square() - (dy * inverse_height).square()).clamp_min(0)
    middles = x + shear * dy
    spans, columns = _within(middles, room.sqrt() / inverse_width, width)
    u = (columns + 0.5 - middles[spans]) * inverse_width[spans]
    return rows[spans] * width + columns, ((room[spans] - u.square()) / 2 + _LOG_MIN_ALPHA).exp()


def _within(middles: Tensor, radii: Tensor, size: int) -> tuple[Int[Tensor, " m"], Int[Tensor, " m"]]:
    """Each interval's index, once for every cell of `size` whose centre it holds, and that cell."""
    first, end = ((middles + side * radii - 0.5).ceil().clamp(0, size).long() for side in (-1, 1))
    lengths = end - first
    owners = torch.repeat_interleave(lengths)
    return owners, torch.arange(len(owners), device=owners.device) + (end - lengths.cumsum(dim=0))[owners]
