"""The last refinement: Gauss-Newton on the difference of the two splats' renders, in colour and in depth."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ns_graphreg.overlap import SAME_DEPTH, Overlap, Twin
from ns_splat.align.solving import nudge
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.similarity import Similarity

_PIXELS = 5000  # of each view
_COLOUR, _DEPTH = 0.5, 0.03  # The residuals, in local contrasts and in log depth, that count half.
_BOLDEST, _MOST_BOOST = 0.3, 4.0
_DAMPING = 3e-4
_SETTLED = 0.1  # pixels


def refined(
    overlap: Overlap, fixed_from_moving: Similarity, factor: int, steps: int, rigid: bool
) -> tuple[Similarity, list[Twin]]:
    """After up to `steps` steps on pictures that are `factor` times smaller; and the last such pictures."""
    twins, free = list(overlap.twins(fixed_from_moving, factor)), 6 if rigid else 7
    if not twins:
        return fixed_from_moving, twins
    centre, radius = bounding_sphere(overlap.points)
    last, boost, damping, system = np.zeros(7), 1.0, _DAMPING, None
    for remaining in reversed(range(steps)):
        pivot, length = fixed_from_moving.apply(centre), fixed_from_moving.scale * radius
        if system is None:
            system = _system(twins, fixed_from_moving, pivot, length)
        curvature, step = system[:free, :free], np.zeros(7)
        if not np.trace(curvature) > 0:
            break
        step[:free] = -np.linalg.solve(curvature + damping * np.trace(curvature) * np.eye(free), system[:free, 7])
        # Steps that keep their direction are too short.
        onward = step @ last / (np.linalg.norm(step) * np.linalg.norm(last) + 1e-30)
        last, boost = step, min(2 * boost, _MOST_BOOST) if onward > 0.7 else 1.0
        step = boost * step
        moved = nudge(step / max(1, 5 * np.abs(step).max()), pivot, length) @ fixed_from_moving
        if np.abs(step).max() * twins[0].own.camera.fx < (_SETTLED if remaining else 1):
            return moved, twins
        trial = list(overlap.twins(moved, factor))
        if _gain(twins, trial) > 0:
            fixed_from_moving, twins, system = moved, trial, None
        else:
            last, damping = np.zeros(7), 20 * damping
    return fixed_from_moving, twins


def loosest(
    overlap: Overlap, fixed_from_moving: Similarity, twins: list[Twin], rigid: bool
) -> Callable[[float], Similarity]:
    """The similarity, changed by a given amount in the way that the pictures show least."""
    (centre, radius), free = bounding_sphere(overlap.points), 6 if rigid else 7
    pivot, length, step = fixed_from_moving.apply(centre), fixed_from_moving.scale * radius, np.zeros(7)
    step[:free] = np.linalg.eigh(_system(twins, fixed_from_moving, pivot, length)[:free, :free])[1][:, 0]
    return lambda amount: nudge(amount * step, pivot, length) @ fixed_from_moving


def _system(
    twins: list[Twin], fixed_from_moving: Similarity, pivot: NDArray[np.float64], length: float
) -> NDArray[np.float64]:
    frames = (Similarity() if twin.of_fixed else fixed_from_moving for twin in twins)
    return np.sum([_normal_equations(*pair, pivot, length) for pair in zip(twins, frames, strict=True)], axis=0)


def _gain(before: list[Twin], after: list[Twin]) -> float:
    """In correlation, on the pixels that both trials cover: merely overlapping more is no gain."""
    pairs = zip(before, after, strict=True)
    return sum(float((new.correlation - old.correlation)[old.both & new.both].sum()) for old, new in pairs)


def _normal_equations(
    twin: Twin, fixed_from_own: Similarity, pivot: NDArray[np.float64], length: float
) -> NDArray[np.float64]:
    """The weighted sum of squares of the rows [derivatives by a `nudge` of the moving part, residual]."""
    camera, width = twin.own.camera, twin.own.camera.width
    near = twin.both & (twin.gap.abs() < 2 * SAME_DEPTH)
    inner = torch.zeros_like(near)
    inner[1:-1, 1:-1] = near[1:-1, 1:-1] & near[:-2, 1:-1] & near[2:, 1:-1] & near[1:-1, :-2] & near[1:-1, 2:]
    pixels = inner.flatten().nonzero()[:, 0]
    pixels = pixels[:: 1 + len(pixels) // _PIXELS]

    around = pixels + pixels.new_tensor([0, 1, width, -1, -width])[:, None]
    depths = torch.stack([sight.depth.flatten()[around] for sight in (twin.own, twin.other)]).clamp_min(1e-30).log()
    colours = twin.details[0].flatten(2).index_select(2, around.flatten()).unflatten(2, around.shape)
    layers = torch.cat([colours / _COLOUR, depths[:, None] / _DEPTH], dim=1)
    residuals, changes = layers[1, :, 0] - layers[0, :, 0], layers[:, :, 1:3] - layers[:, :, 3:]
    mean = (changes[0] + changes[1]) / 2
    across, down = mean[:, 0] * (camera.fx / 2), mean[:, 1] * (camera.fy / 2)
    x, y = (pixels % width + 0.5 - camera.cx) / camera.fx, (pixels // width + 0.5 - camera.cy) / camera.fy
    # How each layer changes at a pixel when the surface there moves by its own depth, along the camera's axes.
    slopes = torch.stack([-across, -down, across * x + down * y], dim=2)
    slopes[3, :, 2] += 1 / _DEPTH

    camera_from_fixed = camera.camera_from_world @ fixed_from_own.inverse()
    unit = length * camera_from_fixed.scale
    depth = (twin.other.depth.flatten()[pixels] / unit)[:, None]
    arms = torch.stack([x, y, torch.ones_like(x)], dim=1) * depth - x.new_tensor(camera_from_fixed.apply(pivot) / unit)
    turn = x.new_tensor(camera_from_fixed.rotation)
    # In the moving part's own views it is the fixed part that seems to move, the other way.
    slopes, arms = slopes / depth @ turn * (1 if twin.of_fixed else -1), (arms @ turn).expand_as(slopes)
    rows = torch.cat([arms.cross(slopes, dim=2), slopes, (arms * slopes).sum(2, keepdim=True), residuals[..., None]], 2)
    weights = _weights(twin, pixels, residuals, across, down)
    rows = rows.flatten(0, 1)
    system = rows.T * weights.flatten() @ rows
    # Detail that only one picture has adds to the curvature, though no step removes it. Left in, it shortens the steps.
    products = (changes[0, :3] * changes[1, :3], mean[:3].square())
    common, total = ((product * weights[:3, None]).sum() for product in products)
    system[:7, :7] *= (common / total.clamp_min(1e-12)).clamp(_BOLDEST, 1)
    return system.double().numpy(force=True)


def _weights(twin: Twin, pixels: Tensor, residuals: Tensor, across: Tensor, down: Tensor) -> Tensor:
    weights = 1 / (1 + residuals.square())
    weights *= twin.correlation.flatten()[pixels].clamp(min=0.1).square()
    weights[3] /= 1 + residuals[3].square()  # Where one splat lacks a surface, it shows the next one behind.
    # At an outline, rendered depth is a blend that means nothing.
    weights[3] /= 1 + (torch.hypot(across[3], down[3]) * _DEPTH / 2) ** 4
    return weights
