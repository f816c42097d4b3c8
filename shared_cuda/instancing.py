"""A template's instances to footprints and colours in one view, without a copy of the template for each."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from shared_cuda.backends import call, dense
from shared_cuda.projection import View
from shared_cuda.tally import Tally

# As in csrc/math: the most deviations that a footprint reaches, the pixels that its dilation adds to that, and the
# share of the picture's size past its edge at which the projection is still linearised.
_REACH, _DILATION, _MARGIN = 3.33, 2.0, 0.15


class Planes(NamedTuple):
    """Rows of one value per Gaussian: float32, or int16 or int8 with a step for each row. Only floats get gradients."""

    values: Tensor
    steps: Tensor | None = None

    def decoded(self) -> Tensor:
        return self.values if self.steps is None else self.values * self.steps[..., None]


@dataclass(frozen=True, eq=False)
class Instances:
    """A template of n Gaussians, in m places."""

    shapes: Planes
    """(11, n): the means, log_scales, wxyz and logit_opacities."""
    harmonics: Planes
    """(3, k, n)"""
    offsets: Planes
    """(m, 7, n): what each instance adds to the means, to the constant harmonics and to the logit_opacities."""
    world_from_template: Float[Tensor, "m 3 4"]
    """Similarities."""
    radius: Float[Tensor, ""]
    """At least `bounding_radius`."""
    tally: Tally | None = None
    """Its `demand` has a row for each of the template's Gaussians."""


@torch.no_grad()
def bounding_radius(shapes: Planes, offsets: Planes) -> Float[Tensor, ""]:
    """Of a ball about the template's zero that holds all that any instance draws."""
    planes = shapes.decoded()
    extents = planes[:3].square().sum(dim=0).sqrt() + _REACH * planes[3:6].amax(dim=0).exp()
    shifts = torch.maximum(offsets.values[:, :3].amax(dim=2).float(), -offsets.values[:, :3].amin(dim=2).float())
    shifts = shifts if offsets.steps is None else shifts * offsets.steps[:, :3]
    return extents.nan_to_num(0).max() + shifts.nan_to_num(0).norm(dim=1).max()


def project_instances(
    instances: Instances, view: View
) -> tuple[Float[Tensor, "shown*n 8"], Float[Tensor, "shown*n 3"], Int[Tensor, " shown"]]:
    """The footprints and colours of the instances in view, one after the other, and which those are."""
    camera, placed = view.camera_from_world, instances.world_from_template
    if len(placed) != len(instances.offsets.values):
        raise ValueError(f"{len(placed)} instances cannot have {len(instances.offsets.values)} sets of offsets")
    # Sums, as a matrix product may run at reduced precision.
    poses = (camera[:, :3, None] * placed[:, None]).sum(dim=2) + torch.nn.functional.pad(camera[:, 3:], (3, 0))
    places = _in_view(poses.detach(), instances.radius, view)
    planes = (*instances.shapes, *instances.harmonics, *instances.offsets)
    return *_Project.apply(view, places, poses[places], *planes), places


def _in_view(poses: Float[Tensor, "m 3 4"], radius: Tensor, view: View) -> Int[Tensor, " shown"]:
    """Leaves out only instances of which projection would draw nothing."""
    sides = [[0.0, 0.0, -1.0, 1.0]]  # The outward normal, and how many radii beyond the side a centre may lie.
    for axis, (focal, centre, size) in enumerate([(view.fx, view.cx, view.width), (view.fy, view.cy, view.height)]):
        steepest = (max(abs(centre), abs(size - centre)) + max(_MARGIN * size, _DILATION)) / focal
        for sign, pixels in ((-1, centre), (1, size - centre)):
            sides.append([sign * (axis == 0), sign * axis, -(pixels + _DILATION) / focal, math.hypot(1, steepest)])
    balls = torch.cat([poses[:, :, 3], -radius * poses[:, 0, :3].norm(dim=1, keepdim=True)], dim=1)
    return ((balls[:, None] * poses.new_tensor(sides)).sum(dim=2) <= 0).all(dim=1).nonzero()[:, 0]


def _as_planes(tensors: tuple[Any, ...]) -> tuple[Planes, ...]:
    pairs = zip(tensors[::2], tensors[1::2], strict=True)
    return tuple(Planes(dense(values), None if steps is None else dense(steps)) for values, steps in pairs)


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, view: View, places: Tensor, poses: Tensor, *tensors: Any) -> tuple[Tensor, Tensor]:
        rows = len(places) * tensors[0].shape[1]
        footprints, colours = poses.new_empty(rows, 8), poses.new_empty(rows, 3)
        call("project_instances", poses.device, _as_planes(tensors), places, dense(poses), view, footprints, colours)
        ctx.save_for_backward(places, poses, footprints, *tensors)
        ctx.view = view
        return footprints, colours

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_footprints: Tensor, d_colours: Tensor) -> tuple[Tensor | None, ...]:
        places, poses, footprints, *tensors = ctx.saved_tensors
        shapes, harmonics, offsets = planes = _as_planes(tuple(tensors))
        sizes = (shapes.values.shape, harmonics.values.shape, (len(places), *offsets.values.shape[1:]), poses.shape)
        d_shapes, d_harmonics, d_shown, d_poses = gradients = tuple(poses.new_empty(size) for size in sizes)
        arrays = map(dense, (footprints, d_footprints, d_colours))
        call("project_instances_backward", poses.device, planes, places, dense(poses), ctx.view, *arrays, gradients)
        d_offsets = None
        if ctx.needs_input_grad[7]:
            d_offsets = torch.zeros_like(offsets.values).index_copy_(0, places, d_shown)
        return None, None, d_poses, d_shapes, None, d_harmonics, None, d_offsets, None
