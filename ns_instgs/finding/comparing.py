"""A template drawn where a copy is thought to be, against the photos of that place.

Copies differ in colour and in how light falls on them. So they are compared by the directions of their edges, and
aligned through whatever linear map best takes the template's colours to the photo's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_instgs.finding.shapes import Shape
from ns_instgs.finding.views import blurred
from ns_splat.align.solving import nudge
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render
from ns_splat.scene.similarity import Similarity

Planes = Float[Tensor, "views c side side"]

_EDGE = 0.02  # The change of colour in a pixel at which an edge counts half.
_DEPTH = 0.2  # Depths agree within this share of the object's radius,
_HAZE = 0.01, 0.15  # plus the spread of the scene's along the ray, within these shares of the depth.


@dataclass(frozen=True, eq=False)
class Sight:
    camera: Camera
    planes: Float[Tensor, "6 h w"]
    """The photo's colours, the scene's nearness (inverse depth) and its square, and 1 where the photo may be used."""


@dataclass(frozen=True)
class Likeness:
    edges: float
    """The correlation of the edges' directions and strengths, from -1 to 1."""
    solid: float
    """Of the template's pixels that nothing hides, the share where the scene has a surface."""
    shown: float
    """The share of its pixels that nothing hides."""


class Comparison:
    """Square crops, `side` pixels wide at most, of the sights around where `pose` puts the template."""

    def __init__(
        self, template: Gaussians[Tensor], shape: Shape, pose: Similarity, sights: Sequence[Sight], side: int
    ) -> None:
        self.template, self.shape = template, shape
        boxes = [_box(sight.camera, pose.apply(shape.points[:300])) for sight in sights]
        self.side = side = int(np.clip(np.median([box[2] for box in boxes]), 16, side))
        self.cameras, crops = [], []
        for sight, (left, top, size) in zip(sights, boxes, strict=True):
            camera = sight.camera
            moved = replace(camera, cx=camera.cx - left, cy=camera.cy - top, width=size, height=size)
            self.cameras.append(moved.resized(side, side))
            crop = F.pad(sight.planes, (-left, left + size - camera.width, -top, top + size - camera.height))
            crops.append(F.interpolate(crop[None], side, mode="bilinear", antialias=True))
        self.photos, self.nearness, squares, usable = torch.cat(crops).split([3, 1, 1, 1], dim=1)
        self.haze = (squares - self.nearness**2).clamp(min=0).sqrt()
        self.usable = blurred(usable, 3) > 0.99
        self.edges = _edges(self.photos)

    def likeness(self, pose: Similarity) -> Likeness:
        drawn, _, behind = self._draw(pose)
        covered = (drawn[:, 3:] > 0.7) & self.usable
        shown = covered & (behind < 1)
        counted = ((drawn[:, 3:] > 0.25) & self.usable & (behind < 1)).float()
        ours, theirs = (_centred(edges, counted) for edges in (_edges(drawn), self.edges))
        correlation = (ours * theirs).sum() / (ours.norm() * theirs.norm() + 1e-9)
        solid = (shown & (behind > -1)).sum() / (shown.sum() + 1)
        return Likeness(float(correlation), float(solid), float(shown.sum() / (covered.sum() + 1)))

    def aligned(self, pose: Similarity, steps: int, rigid: bool = True) -> Similarity:
        """By Gauss-Newton steps on the fine detail of all crops."""
        length, free = pose.scale * self.shape.radius, 6 if rigid else 7
        detail = _detail(self.photos).flatten(2).mT
        for _ in range(steps):
            drawn, depths, behind = self._draw(pose)
            counted = ((drawn[:, 3:] > 0.25) & self.usable & (behind < 1)).flatten(2).mT
            ours = _detail(drawn).flatten(2).mT
            gram = (counted * ours).mT @ ours
            ridge = (1e-3 * gram.diagonal(dim1=1, dim2=2).mean() + 1e-9) * torch.eye(4, device=gram.device)
            expected = ours @ torch.linalg.solve(gram + ridge, (counted * ours).mT @ detail)
            errors = detail - expected
            sizes = errors.square().sum(dim=2, keepdim=True)
            weights = counted / (1 + sizes / (2 * (counted * sizes).sum() / (counted.sum() + 1) + 1e-9))
            down, across = torch.gradient(expected.unflatten(1, (self.side, self.side)), dim=(1, 2))
            pivot = pose.apply(self.shape.centre)
            flow = self._flow(depths, pivot, length)[..., :free]
            slopes = (torch.stack([across, down], dim=4).flatten(1, 2) @ flow).flatten(0, 2)
            weighted = slopes * weights.expand(-1, -1, 3).reshape(-1, 1)
            normal, pull = ((weighted.T @ part).double().numpy(force=True) for part in (slopes, errors.flatten()))
            step = -np.linalg.solve(normal + (2e-3 * normal.trace() / free + 1e-12) * np.eye(free), pull)
            step *= min(1.5, 0.1 / (np.linalg.norm(step) + 1e-12))  # Noise in the slopes makes steps too short.
            pose = nudge(np.pad(step, (0, 7 - free)), pivot, length) @ pose
        return pose

    def _draw(self, pose: Similarity) -> tuple[Planes, Planes, Planes]:
        """Colours and alpha; depths; and how far these lie behind the scene's, in tolerances."""
        drawn = [render(self.template, camera.transformed(pose.inverse()), with_depth=True) for camera in self.cameras]
        colours = torch.stack([torch.cat([one.image, one.alpha[..., None]], dim=2) for one in drawn]).permute(
            0, 3, 1, 2
        )
        depths = pose.scale * torch.stack([one.depth[None] for one in drawn if one.depth is not None])
        tolerances = _DEPTH * pose.scale * self.shape.radius / depths + (1.5 * self.haze * depths).clamp(*_HAZE)
        return colours, depths, (self.nearness * depths - 1) / tolerances

    def _flow(self, depths: Planes, pivot: np.ndarray, length: float) -> Float[Tensor, "views pixels 2 7"]:
        """How far each of a nudge's numbers moves each pixel."""
        centres = torch.arange(self.side, device=depths.device) + 0.5
        pixels = torch.cartesian_prod(centres, centres).flip(1)
        flows = []
        for camera, depth in zip(self.cameras, depths.flatten(1), strict=True):
            rotation, focal = (
                depth.new_tensor(camera.camera_from_world.rotation),
                depth.new_tensor([camera.fx, camera.fy]),
            )
            rays = F.pad((pixels - depth.new_tensor([camera.cx, camera.cy])) / focal, (0, 1), value=1)
            depth = (depth / length).clamp(min=0.1)[:, None]
            arms = ((rays * depth - depth.new_tensor(camera.camera_from_world.apply(pivot) / length)) @ rotation)[
                :, None
            ]
            shifts = (rotation[:2] - rays[:, :2, None] * rotation[2]) * (focal / depth)[..., None]
            flows.append(
                torch.cat([arms.cross(shifts, dim=2), shifts, (arms * shifts).sum(dim=2, keepdim=True)], dim=2)
            )
        return torch.stack(flows)


def _box(camera: Camera, points: np.ndarray) -> tuple[int, int, int]:
    """The left, top and side of a square around the points, centred inside the picture."""
    pixels = np.nan_to_num(camera.project(points)[0]).clip(0, [camera.width - 1, camera.height - 1])
    low, high = np.quantile(pixels, [0.01, 0.99], axis=0)
    side = round(1.25 * (high - low).max()) + 6
    left, top = ((low + high - side) / 2).round()
    return int(left), int(top), side


def _detail(planes: Planes) -> Planes:
    return blurred(planes, 3) - blurred(planes, 9)


def _edges(planes: Planes) -> Planes:
    """Vectors at twice each edge's angle, so that its sign does not matter, and nearly 1 long where it is clear."""
    down, across = torch.gradient(planes, dim=(2, 3))
    xx, yy, xy = ((a * b).mean(dim=1) for a, b in ((across, across), (down, down), (across, down)))
    return torch.stack([xx - yy, 2 * xy], dim=1) / (xx + yy + _EDGE**2)[:, None]


def _centred(planes: Planes, weights: Planes) -> Planes:
    """Less their mean nearby, as planks or stripes would agree wherever they lay."""
    return weights * (planes - blurred(weights * planes, 9) / (blurred(weights, 9) + 1e-6))
