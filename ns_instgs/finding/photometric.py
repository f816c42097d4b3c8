"""A template drawn where a copy is thought to be, against the photos of that place.

Copies differ in colour and in how light falls on them. So they are compared by the directions of their edges, and
aligned through whatever linear map best takes the template's colours to the photo's.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_instgs.finding.images import blurred
from ns_instgs.finding.options import VerificationOptions
from ns_instgs.finding.point_cloud import PointCloud
from ns_splat.align.closed_form import fit_similarity
from ns_splat.align.gauss_newton import NormalEquations, Pivot
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render
from ns_splat.scene.similarity import Similarity, Vectors

Planes = Float[Tensor, "views c side side"]

_SHEARS = np.array(
    [[[0, 1, 0], [1, 0, 0], [0, 0, 0]], [[0, 0, 1], [0, 0, 0], [1, 0, 0]], [[0, 0, 0], [0, 0, 1], [0, 1, 0]]]
)
_STRAINS = np.stack([np.diag([1, -1, 0]), np.diag([1, 1, -2]) / 3**0.5, *_SHEARS])
_STRETCHES = np.stack([np.eye(3), *_STRAINS])


@dataclass(frozen=True, eq=False)
class DepthPhoto:
    camera: Camera
    planes: Float[Tensor, "6 h w"]
    """The photo's colours, the scene's disparity (inverse depth) and its square, and 1 where the photo may be used."""

    @cached_property
    def nearest_disparity(self) -> Float[Tensor, "h w"]:
        """The greatest disparity around each pixel. A hazy surface begins one deviation before its mean."""
        mean, square = self.planes[3:5]
        return F.max_pool2d((mean + (square - mean**2).clamp(min=0).sqrt())[None], 3, 1, 1)[0]


@dataclass(frozen=True)
class Match:
    """How well the template at a pose agrees with the photos."""

    pose: Similarity
    ncc: float
    """The normalised cross-correlation of the edges' directions and strengths, from -1 to 1."""
    score: float
    """The NCC, lowered where the template hangs in empty space or is mostly hidden."""


class RenderComparison:
    """Square crops of the photos, at most `side` pixels wide, around where `pose` puts the template."""

    def __init__(
        self,
        template: Gaussians[Tensor],
        cloud: PointCloud,
        pose: Similarity,
        photos: Sequence[DepthPhoto],
        side: int,
        options: VerificationOptions,
    ) -> None:
        self.template = template
        self.cloud = cloud
        self.options = options
        boxes = [_box(photo.camera, pose.apply(cloud.points[:300])) for photo in photos]
        self.side = int(np.clip(np.median([box[2] for box in boxes]), 16, side))
        crops = [_crop(photo, *box, self.side) for photo, box in zip(photos, boxes, strict=True)]
        self.cameras = [crop.camera for crop in crops]
        colours, self.disparity, squares, usable = torch.stack([crop.planes for crop in crops]).split([3, 1, 1, 1], 1)
        self.colours = colours
        self.haze = (squares - self.disparity**2).clamp(min=0).sqrt()
        self.usable = blurred(usable, 3) > 0.99
        relief = blurred(self.disparity, 3) / blurred(self.disparity, 11) - 1
        self.outlines = blurred((relief > options.outline_relief).float(), 5) > 0.15
        log_disparity = (self.disparity + 0.2 * self.disparity.mean() + 1e-30).log()
        self.edges = _edges(torch.cat([colours, log_disparity], dim=1), options.edge_contrast)
        self.detail = _detail(colours).flatten(2).mT
        centres = np.indices((self.side, self.side))[::-1].reshape(2, -1).T + 0.5
        self.rotations = colours.new_tensor(np.stack([camera.camera_from_world.rotation for camera in self.cameras]))
        self.rays = colours.new_tensor(np.stack([camera.rays(centres) for camera in self.cameras]))
        focals = colours.new_tensor([[camera.fx, camera.fy] for camera in self.cameras])
        rotations = self.rotations[:, None]
        self.shifts = focals[:, None, :, None] * (rotations[:, :, :2] - self.rays[..., :2, None] * rotations[:, :, 2:])
        """How a point at depth 1 moves in the crop as it moves in the world, of shape (views, pixels, 2, 3)."""

    def match(self, pose: Similarity) -> Match:
        drawn, _, behind = self._draw(pose)
        covered = (drawn[:, 3:] > 0.7) & self.usable
        visible = covered & (behind < 1)
        counted = self._counted(drawn, behind)
        # Any plank or picture frame fits another's outline. That is evidence only where it stands out in depth.
        distinctive = counted * ((blurred((drawn[:, 3:] > 0.25).float(), 7) > 0.9) | self.outlines)
        edges = _edges(drawn, self.options.edge_contrast)
        ncc = min(_ncc(edges, self.edges, weights) for weights in (counted, distinctive))
        solid = float((visible & (behind > -1)).sum() / (visible.sum() + 1))
        return Match(pose, ncc, ncc * solid * min(1, float(visible.sum() / (covered.sum() + 1)) / 0.7))

    def hue_agreement(self, pose: Similarity) -> float:
        """The share of the fine changes of hue in the photos that the template explains. Shading changes no hue."""
        drawn, _, behind = self._draw(pose)
        inner = (self._counted(drawn, behind) * (blurred(drawn[:, 3:], 7) > 0.9)).flatten(2).mT.flatten(0, 1)
        ours, theirs = (inner * _hues(each).flatten(2).mT.flatten(0, 1) for each in (drawn, self.colours))
        gram = ours.T @ ours
        ridge = (1e-3 * gram.trace() + 1e-9) * torch.eye(3, device=gram.device)
        errors = theirs - ours @ torch.linalg.solve(gram + ridge, ours.T @ theirs)
        return 1 - float((errors.square().sum() + 1e-9) / (theirs.square().sum() + 1e-9))

    def refine(self, pose: Similarity, steps: int, rigid: bool) -> Match:
        for _ in range(steps):
            pose = self._pivot(pose).update(self._step(pose, 6 if rigid else 7)) @ pose
        return self.match(pose)

    def stretch(self, pose: Similarity, steps: int) -> tuple[Match, float]:
        """The match if the template may be stretched too, and the share of its radius by which it is."""
        other = copy.copy(self)
        strain = np.zeros((3, 3))
        arms = self.template.means - self.template.means.new_tensor(self.cloud.centre)
        for _ in range(steps):
            step = other._step(pose, 12)
            strain += pose.rotation.T @ np.tensordot(step[7:], _STRAINS, 1) @ pose.rotation
            pose = self._pivot(pose).update(step) @ pose
            other.template = replace(self.template, means=self.template.means + arms @ arms.new_tensor(strain))
        # The best similarity is taken out: stretching a flat object evenly only makes it larger.
        points = self.cloud.points
        stretched = points + (points - self.cloud.centre) @ strain
        left = fit_similarity(points, stretched).apply(points) - stretched
        return other.match(pose), float(np.linalg.norm(left) / len(left) ** 0.5 / self.cloud.radius)

    def _pivot(self, pose: Similarity) -> Pivot:
        return Pivot(pose.apply(self.cloud.centre), pose.scale * self.cloud.radius)

    def _step(self, pose: Similarity, free: int) -> Vectors:
        """A Gauss-Newton step on the fine detail, in the first `free` of seven Sim(3) numbers and five strains."""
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
        step = NormalEquations(*((weighted @ part).double().numpy(force=True) for part in parts)).solve(damping=2e-3)
        return step * min(1.5, 0.1 / (np.linalg.norm(step) + 1e-12))  # Noise in the slopes makes steps too short.

    def _flow(self, pose: Similarity, depths: Planes, used: Tensor, free: int) -> Float[Tensor, "used 2 free"]:
        """How far each of a step's numbers moves the pixels with these indices."""
        centre, length = self._pivot(pose)
        pivots = depths.new_tensor(np.stack([each.camera_from_world.apply(centre) for each in self.cameras]) / length)
        depths = (depths / length).clamp(min=0.1).flatten(2).mT
        arms = ((self.rays * depths - pivots[:, None]) @ self.rotations).flatten(0, 1)[used]
        shifts = self.shifts.flatten(0, 1)[used] / depths.reshape(-1, 1, 1)[used]
        stretches = (arms @ arms.new_tensor(_STRETCHES[: free - 6])).permute(1, 2, 0)
        return torch.cat([arms[:, None].cross(shifts, dim=2), shifts, shifts @ stretches], dim=2)

    def _counted(self, drawn: Planes, behind: Planes) -> Planes:
        return ((drawn[:, 3:] > 0.25) & self.usable & (behind < 1)).float()

    def _draw(self, pose: Similarity) -> tuple[Planes, Planes, Planes]:
        """The template's colours and alpha, its depths, and how far these lie behind the scene's, in tolerances."""
        drawn = [render(self.template, camera.transformed(pose.inverse()), with_depth=True) for camera in self.cameras]
        colours = torch.stack([torch.stack([*one.image.unbind(2), one.alpha]) for one in drawn])
        depths = pose.scale * torch.stack([one.depth[None] for one in drawn if one.depth is not None])
        haze = (1.5 * self.haze * depths).clamp(0.01, 0.15)  # The spread of the scene's depth along each ray.
        tolerances = self.options.depth_tolerance * pose.scale * self.cloud.radius / depths + haze
        return colours, depths, (self.disparity * depths - 1) / tolerances


def _box(camera: Camera, points: Vectors) -> tuple[int, int, int]:
    """The left, top and side of a square around the points, centred inside the picture."""
    pixels = np.nan_to_num(camera.project(points)[0]).clip(0, [camera.width - 1, camera.height - 1])
    low, high = np.quantile(pixels, [0.01, 0.99], axis=0)
    side = round(1.25 * (high - low).max()) + 6
    left, top = ((low + high - side) / 2).round()
    return int(left), int(top), side


def _crop(photo: DepthPhoto, left: int, top: int, size: int, side: int) -> DepthPhoto:
    """A square of the photo, resized to `side` pixels."""
    camera = photo.camera
    moved = replace(camera, cx=camera.cx - left, cy=camera.cy - top, width=size, height=size)
    planes = F.pad(photo.planes, (-left, left + size - camera.width, -top, top + size - camera.height))
    return DepthPhoto(moved.resized(side, side), F.interpolate(planes[None], side, mode="bilinear", antialias=True)[0])


def _detail(planes: Planes) -> Planes:
    return blurred(planes, 3) - blurred(planes, 9)


def _hues(planes: Planes) -> Planes:
    """What is left of each colour without its part along the mean colour around it. A shadow's edge leaves nothing."""
    colours = blurred(planes[:, :3], 3)
    usual = F.normalize(blurred(colours, 9), dim=1)
    return colours - (colours * usual).sum(dim=1, keepdim=True) * usual


def _edges(planes: Planes, contrast: float) -> Planes:
    """Vectors at twice each edge's angle, so that its sign does not matter, and nearly 1 long where it is clear."""
    down, across = torch.gradient(planes, dim=(2, 3))
    xx, yy, xy = ((a * b).mean(dim=1) for a, b in ((across, across), (down, down), (across, down)))
    return torch.stack([xx - yy, 2 * xy], dim=1) / (xx + yy + contrast**2)[:, None]


def _ncc(first: Planes, second: Planes, weights: Planes) -> float:
    """The NCC about local means, as stripes would agree wherever they lay, less what luck gives so few pixels."""
    around = blurred(weights, 9) + 1e-6
    first, second = (weights * (planes - blurred(weights * planes, 9) / around) for planes in (first, second))
    return float((first * second).sum() / (first.norm() * second.norm() + 1e-9) - 2 / (weights.sum() + 1).sqrt())
