"""A template drawn where a copy is thought to be, against the photos of that place.

Copies differ in colour and in how light falls on them. So they are compared by the directions of their edges, and
aligned through whatever linear map best takes the template's colours to the photo's.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_instgs.finding.shapes import Shape, Vectors
from ns_instgs.finding.views import blurred
from ns_splat.align.solving import nudge, umeyama
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render
from ns_splat.scene.similarity import Similarity

Planes = Float[Tensor, "views c side side"]

_EDGE = 0.03  # The change of colour in a pixel at which an edge counts half.
_RELIEF = 0.05  # The share of its depth by which a pixel must be nearer than those around it to lie on an outline.
_DEPTH = 0.2  # Depths agree within this share of the object's radius,
_HAZE = 0.01, 0.15  # plus the spread of the scene's along the ray, within these shares of the depth.
_SHEARS = np.array(
    [[[0, 1, 0], [1, 0, 0], [0, 0, 0]], [[0, 0, 1], [0, 0, 0], [1, 0, 0]], [[0, 0, 0], [0, 0, 1], [0, 1, 0]]]
)
_STRAINS = np.stack([np.diag([1, -1, 0]), np.diag([1, 1, -2]) / 3**0.5, *_SHEARS])
_STRETCHES = np.stack([np.eye(3), *_STRAINS])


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
        relief = blurred(self.nearness, 3) / blurred(self.nearness, 11) - 1
        self.outlines = blurred((relief > _RELIEF).float(), 5) > 0.15
        self.edges = _edges(torch.cat([self.photos, (self.nearness + 0.2 * self.nearness.mean() + 1e-30).log()], dim=1))
        self.detail = _detail(self.photos).flatten(2).mT
        centres, like = np.indices((side, side))[::-1].reshape(2, -1).T + 0.5, self.photos.new_tensor
        self.rotations = like(np.stack([camera.camera_from_world.rotation for camera in self.cameras]))
        self.rays = like(np.stack([camera.rays(centres) for camera in self.cameras]))
        focals, rotations = like([[camera.fx, camera.fy] for camera in self.cameras]), self.rotations[:, None]
        self.shifts = focals[:, None, :, None] * (rotations[:, :, :2] - self.rays[..., :2, None] * rotations[:, :, 2:])
        """(views, pixels, 2, 3): how a point at depth 1 moves in the crop as it moves in the world."""

    def likeness(self, pose: Similarity) -> Likeness:
        drawn, _, behind = self._draw(pose)
        covered = (drawn[:, 3:] > 0.7) & self.usable
        shown = covered & (behind < 1)
        counted = self._counted(drawn, behind)
        # Any plank or picture frame fits another's outline. That is evidence only where it stands out in depth.
        telling = counted * ((blurred((drawn[:, 3:] > 0.25).float(), 7) > 0.9) | self.outlines)
        edges = _edges(drawn)
        correlation = min(_correlation(edges, self.edges, weights) for weights in (counted, telling))
        solid = (shown & (behind > -1)).sum() / (shown.sum() + 1)
        return Likeness(correlation, float(solid), float(shown.sum() / (covered.sum() + 1)))

    def aligned(self, pose: Similarity, steps: int, rigid: bool = True) -> Similarity:
        for _ in range(steps):
            pose = self._nudged(pose, self._step(pose, 6 if rigid else 7))
        return pose

    def strained(self, pose: Similarity, steps: int) -> tuple[Likeness, float]:
        """How alike they become if the template may be stretched, and by what share of its radius that takes."""
        other, strain, centre = copy.copy(self), np.zeros((3, 3)), self.shape.centre
        arms = self.template.means - self.template.means.new_tensor(centre)
        for _ in range(steps):
            step = other._step(pose, 12)
            strain += pose.rotation.T @ np.tensordot(step[7:], _STRAINS, 1) @ pose.rotation
            pose = self._nudged(pose, step)
            other.template = replace(self.template, means=self.template.means + arms @ arms.new_tensor(strain))
        # The best similarity is taken out: stretching a flat object evenly only makes it larger.
        stretched = self.shape.points + (self.shape.points - centre) @ strain
        left = umeyama(self.shape.points, stretched).apply(self.shape.points) - stretched
        return other.likeness(pose), float(np.linalg.norm(left) / len(left) ** 0.5 / self.shape.radius)

    def _nudged(self, pose: Similarity, step: Vectors) -> Similarity:
        return nudge(step[:7], pose.apply(self.shape.centre), pose.scale * self.shape.radius) @ pose

    def _step(self, pose: Similarity, free: int) -> Vectors:
        """Gauss-Newton's, on the fine detail of all crops: the first `free` of a nudge's numbers and five strains."""
        drawn, depths, behind = self._draw(pose)
        counted = self._counted(drawn, behind).flatten(2).mT
        ours = _detail(drawn).flatten(2).mT
        gram = (counted * ours).mT @ ours
        ridge = (1e-3 * gram.diagonal(dim1=1, dim2=2).mean() + 1e-9) * torch.eye(4, device=gram.device)
        expected = ours @ torch.linalg.solve(gram + ridge, (counted * ours).mT @ self.detail)
        errors = self.detail - expected
        sizes = errors.square().sum(dim=2, keepdim=True)
        weights = counted / (1 + sizes / (2 * (counted * sizes).sum() / (counted.sum() + 1) + 1e-9))
        down, across = torch.gradient(expected.unflatten(1, (self.side, self.side)), dim=(1, 2))
        used = counted.flatten().nonzero()[:, 0]
        right, lower = self._flow(pose, depths, used, free)[:, :, None].unbind(dim=1)
        slopes = across.reshape(-1, 3, 1)[used] * right + down.reshape(-1, 3, 1)[used] * lower
        weighted = (slopes * weights.reshape(-1, 1, 1)[used]).flatten(0, 1).T
        parts = slopes.flatten(0, 1), errors.flatten(0, 1)[used].flatten()
        normal, pull = ((weighted @ part).double().numpy(force=True) for part in parts)
        step = -np.linalg.solve(normal + (2e-3 * normal.trace() / free + 1e-12) * np.eye(free), pull)
        step *= min(1.5, 0.1 / (np.linalg.norm(step) + 1e-12))  # Noise in the slopes makes steps too short.
        return np.pad(step, (0, 12 - free))

    def _flow(self, pose: Similarity, depths: Planes, used: Tensor, free: int) -> Float[Tensor, "used 2 free"]:
        """How far each of a step's numbers moves the pixels with these indices."""
        pivot, length = pose.apply(self.shape.centre), pose.scale * self.shape.radius
        pivots = depths.new_tensor(
            np.stack([camera.camera_from_world.apply(pivot) for camera in self.cameras]) / length
        )
        depths = (depths / length).clamp(min=0.1).flatten(2).mT
        arms = ((self.rays * depths - pivots[:, None]) @ self.rotations).flatten(0, 1)[used]
        shifts = self.shifts.flatten(0, 1)[used] / depths.reshape(-1, 1, 1)[used]
        stretches = (arms @ arms.new_tensor(_STRETCHES[: free - 6])).permute(1, 2, 0)
        return torch.cat([arms[:, None].cross(shifts, dim=2), shifts, shifts @ stretches], dim=2)

    def _counted(self, drawn: Planes, behind: Planes) -> Planes:
        return ((drawn[:, 3:] > 0.25) & self.usable & (behind < 1)).float()

    def _draw(self, pose: Similarity) -> tuple[Planes, Planes, Planes]:
        """Colours and alpha; depths; and how far these lie behind the scene's, in tolerances."""
        drawn = [render(self.template, camera.transformed(pose.inverse()), with_depth=True) for camera in self.cameras]
        colours = torch.stack([torch.stack([*one.image.unbind(2), one.alpha]) for one in drawn])
        depths = pose.scale * torch.stack([one.depth[None] for one in drawn if one.depth is not None])
        tolerances = _DEPTH * pose.scale * self.shape.radius / depths + (1.5 * self.haze * depths).clamp(*_HAZE)
        return colours, depths, (self.nearness * depths - 1) / tolerances


def _box(camera: Camera, points: Vectors) -> tuple[int, int, int]:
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


def _correlation(first: Planes, second: Planes, weights: Planes) -> float:
    """About their means nearby, as stripes would agree wherever they lay; and less what luck gives so few pixels."""
    around = blurred(weights, 9) + 1e-6
    first, second = (weights * (planes - blurred(weights * planes, 9) / around) for planes in (first, second))
    return float((first * second).sum() / (first.norm() * second.norm() + 1e-9) - 2 / (weights.sum() + 1).sqrt())
