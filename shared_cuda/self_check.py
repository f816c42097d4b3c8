"""Runs every kernel of a back end on a tiny scene, and compares the results with the CPU's."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from shared_cuda import modules
from shared_cuda.arguments import Parameters, Planes, Sink, View
from shared_cuda.errors import KernelError
from shared_cuda.gsplat_build import load_gsplat_kernels

# Of a column's norm. Rounding gives about 1e-6, and a pixel that rounding moves across a cut-off up to 1e-3.
_TOLERANCE = 0.01
_COUNT = 300
_WIDTH = 40
_HEIGHT = 28
_NEIGHBOURS = 5
_STEP = (0.9, 0.99, 0.1)

_Results = Iterator[tuple[str, Tensor]]


@torch.inference_mode(False)
@torch.no_grad()
def check_backend(name: str, device: torch.device) -> None:
    """Raises KernelError unless the named back end runs on `device` and agrees with the CPU."""
    who = f"{'gsplat' if name == 'gsplat' else 'The CUDA back end'} on {device}"
    advice = (
        "To build our own kernels instead, install ns-splat again on this machine."
        if name == "gsplat"
        else "Choose the gsplat rasteriser (--rasteriser gsplat), and please report this."
    )
    expected = dict(_Trial(modules.cpu_backends()[0], torch.device("cpu")).results())
    try:
        if name == "gsplat" and device.type == "cuda":
            load_gsplat_kernels()
        found = {result: tensor.cpu() for result, tensor in _Trial(name, device).results()}
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise KernelError(f"{who} does not run ({cause}). {advice}") from error
    for result, tensor in found.items():
        errors = (tensor - expected[result]).norm(dim=0)
        sizes = expected[result].norm(dim=0)
        if not (errors <= _TOLERANCE * sizes).all():
            raise KernelError(f"{who} disagrees with the CPU about {result}, so it will not be used. {advice}")


class _Trial:
    """Calls the kernels directly: autograd would come back for a back end while this one is still on trial."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.name = name
        self.device = device
        self.generator = torch.Generator().manual_seed(0)

    def run(self, kernel: str, *arguments: Any) -> Any:
        return modules.call_in(modules.load(self.name), kernel, self.device, *arguments)

    def uniform(self, *shape: int, low: float = -1.0, high: float = 1.0) -> Tensor:
        values = torch.empty(shape, dtype=torch.float32, device="cpu").uniform_(low, high, generator=self.generator)
        return values.to(self.device)

    def blank(self, *shape: int) -> Tensor:
        return torch.full(shape, torch.nan, dtype=torch.float32, device=self.device)

    def sink(self, like: Tensor, gradient: Tensor | None = None) -> Sink:
        return Sink(gradient, self.uniform(*like.shape) / 10, self.uniform(*like.shape, low=0), 0.1, 0.3)

    def scene(self) -> tuple[tuple[Tensor, ...], View]:
        """Centres inside the picture or behind the camera, at depths that rounding cannot reorder."""
        pose = self.blank(0).new_tensor([[0.8, 0, 0.6, 0.1], [0, 1, 0, -0.2], [-0.6, 0, 0.8, 0.3]])
        depths = (torch.arange(_COUNT, device=self.device) * 7 % _COUNT).float() / 100 + 2
        depths[::9] *= -1
        in_camera = torch.cat([self.uniform(_COUNT, 2) / 2, torch.ones_like(depths)[:, None]], dim=1) * depths[:, None]
        means = ((in_camera - pose[:, 3])[:, :, None] * pose[:, :3]).sum(dim=1)
        log_scales = self.uniform(_COUNT, 3, low=-3, high=-0.5)
        wxyz = self.uniform(_COUNT, 4)
        tensors = (means, log_scales, wxyz, self.uniform(_COUNT), self.uniform(_COUNT, 3, 16) / 2)
        return tensors, View(pose, _WIDTH, _HEIGHT, _WIDTH / 2, _HEIGHT / 2, _WIDTH, _HEIGHT, 0.1, antialiased=True)

    def results(self) -> _Results:
        yield from self.rasterising()
        yield from self.instancing()
        yield from self.loss_and_adam()
        yield from self.neighbours()

    def rasterising(self) -> _Results:
        tensors, view = self.scene()
        footprints = self.blank(_COUNT, 8)
        colours = self.blank(_COUNT, 3)
        projection = (tensors, view.camera_from_world, view, footprints, colours)
        self.run("project", *projection)
        yield "footprints", footprints
        yield "colours", colours

        image = self.blank(_HEIGHT, _WIDTH, 3)
        alpha = self.blank(_HEIGHT, _WIDTH)
        painted = (footprints, colours, self.uniform(3, low=0.5))
        trace = self.run("blend", *painted, self.uniform(3), image, alpha)
        yield "a picture", image.flatten()
        yield "alpha", alpha.flatten()

        d_image = self.uniform(*image.shape)
        d_alpha = self.uniform(*alpha.shape)
        sums = self.blank(_COUNT, 3)
        d_footprints = self.blank(_COUNT, 8)
        d_colours = self.blank(_COUNT, 3)
        self.run("lift", trace, footprints, d_image, sums)
        yield "lifting", sums
        self.run("blend_backward", trace, *painted, image, alpha, d_image, d_alpha, True, d_footprints, d_colours)
        yield "the colours' gradient", d_colours
        yield "the footprints' gradient", d_footprints[:, :-1]
        if self.name != "gsplat":  # which only estimates it
            yield "the absolute gradient", d_footprints[:, -1]

        regularised = self.uniform(_COUNT, 8, low=0) / 100
        statistics = self.uniform(_COUNT, 3, low=0)
        self.run("tally", footprints, regularised, statistics, 1.0, 0.5, _WIDTH * _HEIGHT, _WIDTH)
        yield "the tally", torch.cat([regularised, statistics], dim=1)

        before = [tensor.clone() for tensor in tensors]
        d_pose = self.blank(3, 4)
        sinks = [self.sink(tensor, self.blank(*tensor.shape)) for tensor in tensors]
        self.run("project_backward", *projection, d_footprints, d_colours, sinks, _STEP, d_pose)
        yield "the pose's gradient", d_pose.flatten()
        for name, sink, old, new in zip(Parameters._fields, sinks, before, tensors, strict=True):
            assert sink.gradient is not None
            yield f"the gradient of {name}", sink.gradient.flatten()
            yield f"the step of {name}", (new - old).flatten()

    def instancing(self) -> _Results:
        (*geometry, sh), view = self.scene()
        steps = self.uniform(3, 7, low=0) / 2000
        planes = (
            Planes((torch.column_stack(geometry).T * 1000).short().contiguous(), steps.new_full((11,), 0.001)),
            Planes(sh.permute(1, 2, 0).contiguous()),
            Planes((127 * self.uniform(3, 7, _COUNT)).to(torch.int8), steps),
        )
        poses = torch.stack([view.camera_from_world, 2 * view.camera_from_world])
        instances = (planes, torch.tensor([2, 0], device=self.device), poses, view)
        footprints = self.blank(2 * _COUNT, 8)
        colours = self.blank(2 * _COUNT, 3)
        conditions = (self.uniform(2, _COUNT, low=0).mul(8).long(), torch.tensor([[3, 5], [6, 1]], device=self.device))
        self.run("project_instances", *instances, conditions, footprints, colours)
        yield "instances", torch.cat([footprints, colours], dim=1)
        gradients = (self.blank(11, _COUNT), self.blank(3, 16, _COUNT), self.blank(2, 7, _COUNT), self.blank(2, 3, 4))
        slopes = (self.uniform(*footprints.shape), self.uniform(*colours.shape))
        self.run("project_instances_backward", *instances, footprints, *slopes, gradients)
        for name, gradient in zip(("shapes", "harmonics", "offsets", "poses"), gradients, strict=True):
            yield f"the gradient of the instances' {name}", gradient.flatten()

    def loss_and_adam(self) -> _Results:
        image = self.uniform(_HEIGHT, _WIDTH, 3, low=0)
        target = (image + self.uniform(*image.shape, low=0)) / 2
        sums = self.blank(3)
        gradient = self.blank(*image.shape)
        self.run("compare", _WIDTH, _HEIGHT, image, target, None, None, 0.1, 0.5, 1.0, sums, gradient)
        yield "the loss", sums[None]
        yield "the loss's gradient", gradient.flatten()
        values = torch.zeros_like(image)
        self.run("adam", values, 3, self.sink(values, gradient), _STEP)
        yield "Adam", values.flatten()

    def neighbours(self) -> _Results:
        points = self.uniform(_COUNT, 3)
        queries = self.uniform(10, 3)
        if hasattr(modules.load(self.name), "nearest"):
            distances = self.blank(len(queries), _NEIGHBOURS)
            indices = torch.zeros_like(distances, dtype=torch.int64)
            self.run("nearest", points, queries, _NEIGHBOURS, distances, indices)
        else:
            distances, indices = (queries[:, None] - points).norm(dim=2).topk(_NEIGHBOURS, largest=False)
        yield "nearest neighbours", torch.cat([distances, indices], dim=1)
