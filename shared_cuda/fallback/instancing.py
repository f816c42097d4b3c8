"""Instances through the plain projection, one at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from shared_cuda.arguments import Launch, Planes, Sink, View
from shared_cuda.fallback.projection import project, project_backward


def project_instances(
    launch: Launch,
    planes: Sequence[Planes],
    places: Tensor,
    poses: Tensor,
    view: View,
    conditions: Sequence[Tensor],
    footprints: Tensor,
    colours: Tensor,
) -> None:
    for index, rows, tensors in _members(planes, places):
        project(launch, tensors, poses[index], view, footprints[rows], colours[rows])
    if conditions:
        of_gaussians, of_instances = conditions
        unmet = ((of_gaussians & of_instances[..., None]) == 0).any(dim=1).flatten()
        footprints[unmet] = 0
        colours[unmet] = 0


def project_instances_backward(
    launch: Launch,
    planes: Sequence[Planes],
    places: Tensor,
    poses: Tensor,
    view: View,
    footprints: Tensor,
    d_footprints: Tensor,
    d_colours: Tensor,
    gradients: Sequence[Tensor],
) -> None:
    d_shapes, d_harmonics, d_offsets, d_poses = (gradient.zero_() for gradient in gradients)
    for index, rows, tensors in _members(planes, places):
        d_means, d_log_scales, d_wxyz, d_logits, d_sh = found = [torch.empty_like(tensor) for tensor in tensors]
        arrays = (footprints[rows], None, d_footprints[rows], d_colours[rows])
        sinks = [Sink(gradient) for gradient in found]
        project_backward(launch, tensors, poses[index], view, *arrays, sinks, (0, 0, 0), d_poses[index])
        d_shapes += torch.column_stack([d_means, d_log_scales, d_wxyz, d_logits]).T
        d_harmonics += d_sh.permute(1, 2, 0)
        d_offsets[index] = torch.column_stack([d_means, d_sh[:, :, 0], d_logits]).T


def _members(planes: Sequence[Planes], places: Tensor) -> Iterator[tuple[int, slice, list[Tensor]]]:
    """Each shown instance's number, its rows among the footprints, and its parameters in the template's frame."""
    shapes = planes[0].decoded().T
    harmonics = planes[1].decoded().permute(2, 0, 1)
    values, steps = planes[2]
    for index, place in enumerate(places.tolist()):
        offsets = Planes(values[place], None if steps is None else steps[place]).decoded().T
        sh = harmonics + torch.nn.functional.pad(offsets[:, 3:6, None], (0, harmonics.shape[2] - 1))
        tensors = [shapes[:, :3] + offsets[:, :3], shapes[:, 3:6], shapes[:, 6:10], shapes[:, 10] + offsets[:, 6], sh]
        yield index, slice(index * len(shapes), (index + 1) * len(shapes)), [tensor.contiguous() for tensor in tensors]
