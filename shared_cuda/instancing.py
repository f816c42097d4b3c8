"""A template's instances to footprints and colours in one view, without a copy of the template for each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from shared_cuda.adam import Adam
from shared_cuda.arguments import Parameters, Planes, View
from shared_cuda.backends import call, dense
from shared_cuda.devices import upload
from shared_cuda.memory import empty
from shared_cuda.projection import Rows, project
from shared_cuda.tally import Tally

# As in csrc/math: the most deviations that a footprint reaches, the pixels that its dilation adds to that, and the
# share of the picture's size past its edge at which the projection is still linearised.
_REACH = 3.33
_DILATION = 2.0
_MARGIN = 0.15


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
    """Its `statistics` have a row for each of the template's Gaussians."""


class Conditions(NamedTuple):
    """Two sets of cases, with a bit for each case. An instance draws a Gaussian if they share a case in both sets."""

    of_gaussians: Int[Tensor, "2 n"]
    of_instances: Int[Tensor, "shown 2"]


class Selection(NamedTuple):
    """Those instances of a template that one view draws. A caller that chooses them spares the wait for a GPU."""

    planes: tuple[Planes, Planes, Planes]
    """The shapes, harmonics and offsets of `Instances`."""
    places: Int[Tensor, " shown"]
    """The instances' rows among the offsets."""
    camera_from_template: Float[Tensor, "shown 3 4"]
    conditions: Conditions | None = None
    """By default every Gaussian is drawn."""
    tally: Tally | None = None


@torch.no_grad()
def bounding_radius(shapes: Planes, offsets: Planes) -> Float[Tensor, ""]:
    """Of a ball about the template's zero that holds all that any instance draws."""
    planes = shapes.decoded()
    extents = planes[:3].square().sum(dim=0).sqrt() + _REACH * planes[3:6].amax(dim=0).exp()
    shifts = torch.maximum(offsets.values[:, :3].amax(dim=2).float(), -offsets.values[:, :3].amin(dim=2).float())
    shifts = shifts if offsets.steps is None else shifts * offsets.steps[:, :3]
    return extents.nan_to_num(0).max() + shifts.nan_to_num(0).norm(dim=1).max()


def project_scene(
    parameters: Parameters,
    templates: Sequence[Instances] | Sequence[Selection],
    view: View,
    optimiser: Adam | None,
    tally: Tally | None,
) -> tuple[Float[Tensor, "rows 8"], Float[Tensor, "rows 3"], tuple[Int[Tensor, " shown"], ...]]:
    """Footprints and colours of the plain Gaussians and then of the instances in view, and which instances those are.

    Every kernel writes its own rows of one pair of tensors.
    """
    selections: Any = templates if isinstance(templates[0], Selection) else _in_view(templates, view)
    sizes = [len(parameters.means), *(len(each.places) * each.planes[0].values.shape[1] for each in selections)]
    wholes = [empty((sum(sizes), width), parameters.means.device) for width in (8, 3)]
    first, *rows = zip(*([part.data for part in whole.split(sizes)] for whole in wholes), strict=True)
    parts = [project(parameters, view, True, optimiser, first)]
    if tally is not None:
        tally.attach(parts[0][0], view)
    for each, into in zip(selections, rows, strict=True):
        tensors = (tensor for planes in each.planes for tensor in planes)
        parts.append(_Project.apply(view, into, each.conditions, each.places, each.camera_from_template, *tensors))
        if each.tally is not None and len(each.places):
            each.tally.attach(parts[-1][0], view, len(each.places))
    footprints, colours = (_Joined.apply(whole, *own) for whole, *own in zip(wholes, *parts, strict=True))
    return footprints, colours, tuple(each.places for each in selections)


def reaching_into(view: View, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Which balls, with these centres (m, 3) in the camera's frame, may hold something that the view draws."""
    return (np.column_stack([centres, -radii]) @ np.transpose(_frustum(view)) <= 0).all(axis=1)


def _camera_from_template(instances: Instances, view: View) -> Float[Tensor, "m 3 4"]:
    camera = view.camera_from_world
    placed = instances.world_from_template
    if len(placed) != len(instances.offsets.values):
        raise ValueError(f"{len(placed)} instances cannot have {len(instances.offsets.values)} sets of offsets")
    # Sums, as a matrix product may run at reduced precision.
    return (camera[:, :3, None] * placed[:, None]).sum(dim=2) + torch.nn.functional.pad(camera[:, 3:], (3, 0))


def _in_view(templates: Sequence[Any], view: View) -> list[Selection]:
    """For each template, the instances whose bounding balls reach into the view.

    The host must know their number to allocate rows, so it waits for a GPU here, once for all templates.
    """
    poses = [_camera_from_template(each, view) for each in templates]
    with torch.no_grad():
        balls = [
            torch.cat([own[:, :, 3], each.radius * own[:, 0, :3].norm(dim=1, keepdim=True)], dim=1)
            for each, own in zip(templates, poses, strict=True)
        ]
        on_host = torch.cat(balls).cpu().numpy()
    inside = torch.from_numpy(reaching_into(view, on_host[:, :3], on_host[:, 3]))
    found = [own.nonzero()[:, 0] for own in inside.split([len(own) for own in poses])]
    shown = upload(torch.cat(found), poses[0].device).split([len(own) for own in found])
    return [
        Selection((each.shapes, each.harmonics, each.offsets), places, own[places], tally=each.tally)
        for each, own, places in zip(templates, poses, shown, strict=True)
    ]


def _frustum(view: View) -> list[list[float]]:
    """Each side's outward normal, and how many radii beyond that side the centre of a drawn ball may lie."""
    sides = [[0.0, 0.0, -1.0, 1.0]]
    for axis, (focal, centre, size) in enumerate([(view.fx, view.cx, view.width), (view.fy, view.cy, view.height)]):
        steepest = (max(abs(centre), abs(size - centre)) + max(_MARGIN * size, _DILATION)) / focal
        for sign, pixels in ((-1, centre), (1, size - centre)):
            sides.append([sign * (axis == 0), sign * axis, -(pixels + _DILATION) / focal, math.hypot(1, steepest)])
    return sides


def _as_planes(tensors: tuple[Any, ...]) -> tuple[Planes, ...]:
    pairs = zip(tensors[::2], tensors[1::2], strict=True)
    return tuple(Planes(dense(values), None if steps is None else dense(steps)) for values, steps in pairs)


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, view: View, into: Rows, conditions: Conditions | None, places: Tensor, poses: Tensor, *tensors: Any
    ) -> tuple[Tensor, Tensor]:
        footprints, colours = into
        call(
            "project_instances", poses.device, _as_planes(tensors), places, dense(poses), view, conditions or (), *into
        )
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
        if ctx.needs_input_grad[9]:
            d_offsets = torch.zeros_like(offsets.values).index_copy_(0, places, d_shown)
        return None, None, None, None, d_poses, d_shapes, None, d_harmonics, None, d_offsets, None


class _Joined(torch.autograd.Function):
    """`torch.cat` of parts that already lie in `whole`."""

    @staticmethod
    def forward(ctx: Any, whole: Tensor, *parts: Tensor) -> Tensor:
        ctx.sizes = [len(part) for part in parts]
        return whole.data

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *gradient.split(ctx.sizes)
