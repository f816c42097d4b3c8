"""Gaussians to footprints and colours in one view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from shared_cuda.adam import Adam
from shared_cuda.arguments import Parameters, Sink, View
from shared_cuda.backends import call, dense
from shared_cuda.memory import empty

X, Y, INVERSE_WIDTH, SHEAR, INVERSE_HEIGHT, OPACITY, DEPTH, REACH = range(8)
"""The columns of a footprint, which csrc/math/footprint.h defines. All are zero where nothing is drawn."""
ABSGRAD = REACH
"""In a footprint's gradient, the sum over pixels of the absolute gradient of log(alpha)."""

Rows = tuple[Tensor, Tensor]
"""Memory for footprints and colours."""


def project(
    parameters: Parameters, view: View, coloured: bool = True, optimiser: Adam | None = None, into: Rows | None = None
) -> tuple[Float[Tensor, "n 8"], Float[Tensor, "n 3"] | None]:
    """Footprints and, if `coloured`, colours.

    With an `optimiser`, the backward pass steps the parameters in place and leaves no gradients on them.
    """
    # Stepped parameters need not require gradients, so this stands in to make autograd call the backward pass.
    anchor = torch.empty(0, requires_grad=optimiser is not None)
    return _Project.apply(view, coloured, into, optimiser, anchor, view.camera_from_world, *parameters)


class Projection(NamedTuple):
    """What went into `project` and what came out, as the backward pass needs them."""

    tensors: tuple[Tensor, ...]
    pose: Tensor
    view: View
    footprints: Tensor
    colours: Tensor | None

    @staticmethod
    def of(
        parameters: Sequence[Tensor], view: View, stepped: bool, coloured: bool = True, into: Rows | None = None
    ) -> Projection:
        """`project` without autograd."""
        if stepped and not all(tensor.is_contiguous() for tensor in parameters):
            raise ValueError("parameters that are stepped in place must be contiguous")
        means = parameters[0]
        count = len(parameters[0])
        rows = into or (empty((count, 8), means.device), empty((count, 3), means.device) if coloured else None)
        made = Projection(tuple(map(dense, parameters)), dense(view.camera_from_world), view, *rows)
        call("project", means.device, *made)
        return made

    def send_back(
        self, d_footprints: Tensor, d_colours: Tensor | None, to: Adam | list[Sink], d_pose: Tensor | None = None
    ) -> None:
        """Takes the optimiser's step, or fills the sinks' gradients."""
        constants: tuple[float, ...] = (0.0, 0.0, 0.0)
        if isinstance(to, Adam):
            constants = to.advance()
            to = [to.sink(name, tensor) for name, tensor in zip(Parameters._fields, self.tensors, strict=True)]
        inputs = (*self[:-1], None if d_colours is None else self.colours, dense(d_footprints), dense(d_colours))
        call("project_backward", self.pose.device, *inputs, to, constants, d_pose)


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        view: View,
        coloured: bool,
        into: Rows | None,
        optimiser: Adam | None,
        _anchor: Tensor,
        pose: Tensor,
        *tensors: Tensor,
    ) -> tuple[Tensor, Tensor | None]:
        made = Projection.of(tensors, view, optimiser is not None, coloured, into)
        ctx.save_for_backward(pose, made.footprints, made.colours, *tensors)
        ctx.set_materialize_grads(False)
        ctx.view = view
        ctx.optimiser = optimiser
        return made.footprints, made.colours

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_footprints: Tensor | None, d_colours: Tensor | None) -> tuple[Tensor | None, ...]:
        pose, footprints, colours, *tensors = map(dense, ctx.saved_tensors)
        wanted = zip(tensors, ctx.needs_input_grad[6:], strict=True)
        sinks = [Sink(torch.empty_like(tensor) if needed and not ctx.optimiser else None) for tensor, needed in wanted]
        d_pose = pose.new_empty(3, 4) if ctx.needs_input_grad[5] else None
        d_footprints = torch.zeros_like(footprints) if d_footprints is None else d_footprints
        made = Projection(tuple(tensors), pose, ctx.view, footprints, colours)
        made.send_back(d_footprints, d_colours, ctx.optimiser or sinks, d_pose)
        return None, None, None, None, None, d_pose, *(sink.gradient for sink in sinks)
