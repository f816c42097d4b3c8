"""Two splats through the same cameras."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from ns_graphreg.parts import Part
from ns_graphreg.rgbd import Rgbd
from ns_graphreg.thresholds import RenderOptions
from ns_splat.scene.rendering import depths_under
from ns_splat.scene.similarity import Similarity, Vectors


@dataclass(frozen=True, eq=False)
class RenderPair:
    """One splat's own view, and the other splat drawn there. Both are in the frame and units of the first."""

    own: Rgbd
    other: Rgbd
    of_fixed: bool
    options: RenderOptions

    @cached_property
    def both(self) -> Bool[Tensor, "h w"]:
        return self.own.solid & self.other.solid

    @cached_property
    def gap(self) -> Float[Tensor, "h w"]:
        """The other's log depth less its own."""
        return torch.where(self.both, self.other.depth / self.own.depth, 1).log()

    @cached_property
    def details(self) -> tuple[Float[Tensor, "2 3 h w"], Float[Tensor, "2 h w"]]:
        """Each picture less its local mean, over its local contrast, which cancels exposure; and that contrast."""
        both = self.both.float()
        cover = local_mean(both[None]).clamp_min(1e-3)
        pictures = torch.stack([view.rgb.permute(2, 0, 1) for view in (self.own, self.other)])
        detail = (pictures - local_mean(pictures * both) / cover) * both
        power = local_mean(detail.square().mean(dim=1)) / cover
        return detail / (power + self.options.noise**2).sqrt()[:, None], power.sqrt() / self.options.noise

    @cached_property
    def ncc(self) -> Float[Tensor, "h w"]:
        """The normalised cross-correlation of the two pictures around each pixel."""
        detail = self.details[0]
        products = torch.stack([detail[0] * detail[1], detail[0].square(), detail[1].square()]).mean(dim=1)
        cross, first, second = local_mean(products)
        return cross / (first * second).clamp_min(1e-8).sqrt()


def local_mean(layers: Float[Tensor, "... h w"]) -> Float[Tensor, "... h w"]:
    """The mean over a square window of nine pixels a side, with zeros outside the picture."""
    layers = F.pad(layers, (4,) * 4)
    for dim, step in itertools.product((-2, -1), (1, 3)):  # Three sums of three.
        length = layers.shape[dim] - 2 * step
        first, second, third = (layers.narrow(dim, start * step, length) for start in range(3))
        layers = (first + second).add_(third)
    return layers.div_(81)


@dataclass(frozen=True, eq=False)
class Overlap:
    """The views of each of two parts that show most of what the other has seen too."""

    fixed: Part
    moving: Part
    views: list[tuple[bool, int]]
    """Whether it is one of the fixed part's views, and which."""
    points: Vectors
    """Some that both have seen, in the moving part's frame."""
    conflict: float
    """The share of the surface in both parts' view that lies where the other part saw through to something else."""
    options: RenderOptions

    @staticmethod
    def at(fixed: Part, moving: Part, fixed_from_moving: Similarity, count: int, options: RenderOptions) -> Overlap:
        """The overlap at a pose, with up to `count` views of each part."""
        views = []
        points = []
        agreeing = conflicting = 0
        sides = (fixed, moving, fixed_from_moving.inverse()), (moving, fixed, fixed_from_moving)
        for own, other, other_from_own in sides:
            surface = own.surface
            gaps = other.depth_gaps(other_from_own.apply(surface.reshape(-1, 3))).reshape(-1, *surface.shape[:2])
            shared = (np.abs(gaps) < options.same_depth).any(axis=0)
            agreeing += shared.sum()
            conflicting += ((gaps > 2 * options.same_depth).any(axis=0) & ~shared).sum()
            views += [(own is fixed, index) for index in _far_apart(surface, shared, count)]
            points.append(other_from_own.apply(surface[shared]) if own is fixed else surface[shared])
        conflict = float(conflicting / max(1, agreeing + conflicting))
        return Overlap(fixed, moving, views, np.vstack(points), conflict, options)

    def render(self, fixed_from_moving: Similarity, factor: int) -> list[RenderPair]:
        """Both parts through each of the views, with `factor` times fewer pixels along each side."""
        return [self.render_view(of_fixed, index, fixed_from_moving, factor) for of_fixed, index in self.views]

    def render_view(self, of_fixed: bool, index: int, fixed_from_moving: Similarity, factor: int) -> RenderPair:
        """Both parts through one view, of the fixed part or of the moving one."""
        own, other = (self.fixed, self.moving) if of_fixed else (self.moving, self.fixed)
        other_from_own = fixed_from_moving.inverse() if of_fixed else fixed_from_moving
        view = own.view(index, factor)
        camera = view.camera.transformed(other_from_own)
        gaussians = other.subsample if factor > 2 else other.observed
        depths, behind = depths_under(gaussians, camera, view.depth * other_from_own.scale)
        opacities = gaussians.logit_opacities.masked_fill(depths < self.options.in_front * behind, -20)
        # The own view is an average of finer pixels. Gaussians that swell to the coarse ones would not look like it.
        antialiased = gaussians.antialiased or factor > 2
        drawn = Rgbd.of(replace(gaussians, logit_opacities=opacities, antialiased=antialiased), camera)
        drawn = replace(drawn, camera=view.camera, depth=drawn.depth / other_from_own.scale)
        return RenderPair(view, drawn, of_fixed, self.options)


def _far_apart(surface: Float[np.ndarray, "views n 3"], shared: Bool[np.ndarray, "views n"], count: int) -> list[int]:
    """Views that show much of what is shared, and different parts of it: one corner alone would tilt the rest."""
    amounts = shared.sum(axis=1)
    centres = np.where(shared[..., None], surface, 0).sum(axis=1) / amounts.clip(min=1)[:, None]
    worth = amounts.astype(float)
    chosen: list[int] = []
    nearest = np.full(len(amounts), np.inf)
    while len(chosen) < count and worth.max(initial=0) > 0:
        chosen.append(int(worth.argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(centres - centres[chosen[-1]], axis=1))
        worth = amounts * np.sqrt(nearest)
    return chosen
