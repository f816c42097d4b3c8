"""Two splats through the same cameras."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from torch import Tensor

from ns_graphreg.parts import Part, Sight
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import depths_under
from ns_splat.scene.similarity import Similarity

SAME_DEPTH = 0.06  # The most that the log depths of one surface differ by.
_CLEAR = 0.8  # of the depth
_WINDOW = 9
_FLAT = 0.012  # Contrast, as a share of white, that is no more than noise.


@dataclass(frozen=True, eq=False)
class Twin:
    """One splat's own sight, and the other splat drawn there. Both are in the frame and units of the first."""

    own: Sight
    other: Sight
    of_fixed: bool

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
        pictures = torch.stack([sight.rgb.permute(2, 0, 1) for sight in (self.own, self.other)])
        detail = (pictures - local_mean(pictures * both) / cover) * both
        power = local_mean(detail.square().mean(dim=1)) / cover
        return detail / (power + _FLAT**2).sqrt()[:, None], power.sqrt() / _FLAT

    @cached_property
    def correlation(self) -> Float[Tensor, "h w"]:
        detail = self.details[0]
        products = torch.stack([detail[0] * detail[1], detail[0].square(), detail[1].square()]).mean(dim=1)
        cross, first, second = local_mean(products)
        return cross / (first * second).clamp_min(1e-8).sqrt()


def local_mean(layers: Float[Tensor, "... h w"]) -> Float[Tensor, "... h w"]:
    """Over a square window of nine pixels a side, with zeros outside the picture."""
    layers = F.pad(layers, (_WINDOW // 2,) * 4)
    for dim, step in itertools.product((-2, -1), (1, 3)):  # Three sums of three.
        length = layers.shape[dim] - 2 * step
        first, second, third = (layers.narrow(dim, start * step, length) for start in range(3))
        layers = (first + second).add_(third)
    return layers.div_(_WINDOW**2)


@dataclass(frozen=True, eq=False)
class Overlap:
    """The views of each of two parts that show most of what the other has seen too."""

    fixed: Part
    moving: Part
    views: list[tuple[bool, int]]
    """Whether it is one of the fixed part's sights, and which."""
    points: NDArray[np.float64]
    """Some that both have seen, in the moving part's frame."""
    conflict: float
    """The share of the surface in both parts' view that lies where the other part saw through to something else."""

    @staticmethod
    def at(fixed: Part, moving: Part, fixed_from_moving: Similarity, count: int) -> Overlap:
        """With up to `count` views of each."""
        views, points, agreeing, conflicting = [], [], 0, 0
        for own, other, other_from_own in (
            (fixed, moving, fixed_from_moving.inverse()),
            (moving, fixed, fixed_from_moving),
        ):
            surface = own.surface
            gaps = other.depth_gaps(other_from_own.apply(surface.reshape(-1, 3))).reshape(-1, *surface.shape[:2])
            same, through = (np.abs(gaps) < SAME_DEPTH).sum(axis=0), (gaps > 2 * SAME_DEPTH).sum(axis=0)
            shared = same > 0
            agreeing, conflicting = agreeing + shared.sum(), conflicting + ((through > 0) & ~shared).sum()
            views += [(own is fixed, index) for index in _far_apart(surface, shared, count)]
            points.append(other_from_own.apply(surface[shared]) if own is fixed else surface[shared])
        return Overlap(fixed, moving, views, np.vstack(points), float(conflicting / max(1, agreeing + conflicting)))

    def twins(self, fixed_from_moving: Similarity, factor: int) -> Iterator[Twin]:
        """At `factor` times fewer pixels along each side."""
        for of_fixed, index in self.views:
            own, other = (self.fixed, self.moving) if of_fixed else (self.moving, self.fixed)
            other_from_own = fixed_from_moving.inverse() if of_fixed else fixed_from_moving
            sight = own.sight(index, factor)
            camera = sight.camera.transformed(other_from_own)
            gaussians = other.sketch if factor > 2 else other.known
            drawn = Sight.of(_unobstructed(gaussians, camera, sight.depth * other_from_own.scale), camera)
            yield Twin(sight, replace(drawn, camera=sight.camera, depth=drawn.depth / other_from_own.scale), of_fixed)


def _unobstructed(gaussians: Gaussians[Tensor], camera: Camera, depth: Float[Tensor, "h w"]) -> Gaussians[Tensor]:
    """Without those well in front of `depth`. Away from its own cameras, a splat has floaters and backs of walls."""
    depths, behind = depths_under(gaussians, camera, depth)
    return replace(gaussians, logit_opacities=gaussians.logit_opacities.masked_fill(depths < _CLEAR * behind, -20))


def _far_apart(surface: Float[np.ndarray, "views n 3"], shared: Bool[np.ndarray, "views n"], count: int) -> list[int]:
    """Views that show much of what is shared, and different parts of it: one corner alone would tilt the rest."""
    amounts = shared.sum(axis=1)
    centres = np.where(shared[..., None], surface, 0).sum(axis=1) / amounts.clip(min=1)[:, None]
    worth, chosen = amounts.astype(float), list[int]()
    nearest = np.full(len(amounts), np.inf)
    while len(chosen) < count and worth.max(initial=0) > 0:
        chosen.append(int(worth.argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(centres - centres[chosen[-1]], axis=1))
        worth = amounts * np.sqrt(nearest)
    return chosen
