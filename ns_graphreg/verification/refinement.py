"""Refining a pose by Gauss-Newton on the difference of the two splats' renders, in colour and in depth."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ns_graphreg.verification.overlap import Overlap, RenderPair
from ns_splat.align.gauss_newton import NormalEquations, Pivot
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.similarity import Similarity


def refine(
    overlap: Overlap, fixed_from_moving: Similarity, factor: int, steps: int, rigid: bool
) -> tuple[Similarity, list[RenderPair]]:
    """The pose after up to `steps` steps on renders that are `factor` times smaller, and the last such renders."""
    renders = overlap.render(fixed_from_moving, factor)
    damping = overlap.options.damping
    last = np.zeros(7)
    boost = 1.0
    equations = None
    for remaining in reversed(range(steps if renders else 0)):
        pivot = _pivot(overlap, fixed_from_moving)
        equations = equations or _linearise(renders, fixed_from_moving, pivot)
        if not equations.hessian.trace() > 0:
            break
        step = equations.solve(damping, free=6 if rigid else 7)
        # Steps that keep their direction are too short.
        onward = step @ last / (np.linalg.norm(step) * np.linalg.norm(last) + 1e-30)
        boost = min(2 * boost, overlap.options.max_boost) if onward > 0.7 else 1.0
        last = step
        length = boost * np.abs(step).max()
        moved = pivot.update(boost * step / max(1, 5 * length)) @ fixed_from_moving
        if length * renders[0].own.camera.fx < (overlap.options.converged if remaining else 1):
            return moved, renders
        trial = overlap.render(moved, factor)
        if _gain(renders, trial) > 0:
            fixed_from_moving = moved
            renders = trial
            equations = None
        else:
            last = np.zeros(7)
            damping *= 20
    return fixed_from_moving, renders


def weakest_direction(
    overlap: Overlap, fixed_from_moving: Similarity, renders: list[RenderPair], rigid: bool
) -> Callable[[float], Similarity]:
    """A function that changes the pose by a given amount, in the way that the renders show least."""
    free = 6 if rigid else 7
    pivot = _pivot(overlap, fixed_from_moving)
    step = np.linalg.eigh(_linearise(renders, fixed_from_moving, pivot).hessian[:free, :free])[1][:, 0]
    return lambda amount: pivot.update(amount * step) @ fixed_from_moving


def _pivot(overlap: Overlap, fixed_from_moving: Similarity) -> Pivot:
    centre, radius = bounding_sphere(overlap.points)
    return Pivot(fixed_from_moving.apply(centre), fixed_from_moving.scale * radius)


def _linearise(renders: list[RenderPair], fixed_from_moving: Similarity, pivot: Pivot) -> NormalEquations:
    terms = [_equations(pair, Similarity() if pair.of_fixed else fixed_from_moving, pivot) for pair in renders]
    return sum(terms[1:], terms[0])


def _gain(before: list[RenderPair], after: list[RenderPair]) -> float:
    """The gain in NCC on the pixels that both trials cover: merely overlapping more is no gain."""
    return sum(float((new.ncc - old.ncc)[old.both & new.both].sum()) for old, new in zip(before, after, strict=True))


def _equations(pair: RenderPair, fixed_from_own: Similarity, pivot: Pivot) -> NormalEquations:
    """The normal equations of one view's residuals, by a Sim(3) update of the moving part."""
    options = pair.options
    camera = pair.own.camera
    width = camera.width
    near = pair.both & (pair.gap.abs() < 2 * options.same_depth)
    inner = torch.zeros_like(near)
    inner[1:-1, 1:-1] = near[1:-1, 1:-1] & near[:-2, 1:-1] & near[2:, 1:-1] & near[1:-1, :-2] & near[1:-1, 2:]
    pixels = inner.flatten().nonzero()[:, 0]
    pixels = pixels[:: 1 + len(pixels) // options.pixels]

    around = pixels + pixels.new_tensor([0, 1, width, -1, -width])[:, None]
    depths = torch.stack([view.depth.flatten()[around] for view in (pair.own, pair.other)]).clamp_min(1e-30).log()
    colours = pair.details[0].flatten(2).index_select(2, around.flatten()).unflatten(2, around.shape)
    layers = torch.cat([colours / options.colour_scale, depths[:, None] / options.depth_scale], dim=1)
    residuals = layers[1, :, 0] - layers[0, :, 0]
    changes = layers[:, :, 1:3] - layers[:, :, 3:]
    mean = (changes[0] + changes[1]) / 2
    across, down = mean[:, 0] * (camera.fx / 2), mean[:, 1] * (camera.fy / 2)
    x, y = (pixels % width + 0.5 - camera.cx) / camera.fx, (pixels // width + 0.5 - camera.cy) / camera.fy
    # How each layer changes at a pixel when the surface there moves by its own depth, along the camera's axes.
    slopes = torch.stack([-across, -down, across * x + down * y], dim=2)
    slopes[3, :, 2] += 1 / options.depth_scale

    camera_from_fixed = camera.camera_from_world @ fixed_from_own.inverse()
    unit = pivot.length * camera_from_fixed.scale
    depth = (pair.other.depth.flatten()[pixels] / unit)[:, None]
    centre = x.new_tensor(camera_from_fixed.apply(pivot.centre) / unit)
    turn = x.new_tensor(camera_from_fixed.rotation)
    # In the moving part's own views it is the fixed part that seems to move, the other way.
    slopes = slopes / depth @ turn * (1 if pair.of_fixed else -1)
    arms = ((torch.stack([x, y, torch.ones_like(x)], dim=1) * depth - centre) @ turn).expand_as(slopes)
    rows = torch.cat([arms.cross(slopes, dim=2), slopes, (arms * slopes).sum(2, keepdim=True), residuals[..., None]], 2)
    weights = _weights(pair, pixels, residuals, across, down)
    rows = rows.flatten(0, 1)
    system = rows.T * weights.flatten() @ rows
    # Detail that only one picture has adds to the curvature, though no step removes it. Left in, it shortens the steps.
    products = (changes[0, :3] * changes[1, :3], mean[:3].square())
    common, total = ((product * weights[:3, None]).sum() for product in products)
    system[:7, :7] *= (common / total.clamp_min(1e-12)).clamp(options.min_curvature, 1)
    sums = system.double().numpy(force=True)
    return NormalEquations(sums[:7, :7], sums[:7, 7])


def _weights(pair: RenderPair, pixels: Tensor, residuals: Tensor, across: Tensor, down: Tensor) -> Tensor:
    weights = 1 / (1 + residuals.square())
    weights *= pair.ncc.flatten()[pixels].clamp(min=0.1).square()
    weights[3] /= 1 + residuals[3].square()  # Where one splat lacks a surface, it shows the next one behind.
    # At an outline, rendered depth is a blend that means nothing.
    weights[3] /= 1 + (torch.hypot(across[3], down[3]) * pair.options.depth_scale / 2) ** 4
    return weights
