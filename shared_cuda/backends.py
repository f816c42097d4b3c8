"""Chooses the back end whose kernels serve a device."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Literal, TypeVar, get_args

import torch

from shared_cuda.errors import KernelError
from shared_cuda.modules import call_in, cpu_backends, is_built, load
from shared_cuda.self_check import check_backend

Rasteriser = Literal["auto", "native", "gsplat"]
_MaybeTensor = TypeVar("_MaybeTensor", torch.Tensor, torch.Tensor | None)

NOT_BUILT = (
    "The CUDA kernels were not built. Install ns-splat again on this machine, which builds them: scripts/install, or "
    "pip install --force-reinstall --no-deps --no-cache-dir . (a driver before 580 needs CUDA 12's nvcc on the PATH)."
)

_forced: list[str] = []
_rasteriser: Rasteriser = "auto"


def choose_rasteriser(name: Rasteriser) -> None:
    """What serves GPUs from now on. `auto` is `native` if our CUDA kernels were built, and otherwise `gsplat`.

    With `gsplat` none of our CUDA kernels run: torch serves the loss and Adam, and SciPy the neighbours.
    """
    global _rasteriser
    if name not in get_args(Rasteriser):
        raise ValueError(f"the rasteriser must be auto, native or gsplat, not {name!r}")
    _rasteriser = name


def chosen_rasteriser() -> Rasteriser:
    return _rasteriser


def gpu_backend() -> str:
    """The name of the back end that serves GPUs: `cuda` for our kernels, or `gsplat`."""
    if _rasteriser == "native" and not is_built("cuda"):
        raise KernelError(NOT_BUILT)
    return "cuda" if _rasteriser != "gsplat" and is_built("cuda") else "gsplat"


@contextmanager
def using(name: str) -> Iterator[None]:
    """Serves CPU tensors with the named back end, in all threads. For tests and benchmarks."""
    _forced.append(name)
    try:
        yield
    finally:
        _forced.pop()


def serving(device: torch.device) -> ModuleType:
    """The back end for tensors on `device`. On a GPU it has first passed the self-check there."""
    if device.type == "cpu":
        return load(_forced[-1] if _forced else cpu_backends()[0])
    if device.type != "cuda":
        raise KernelError(f"There are no kernels for {device.type} devices.")
    return _checked(gpu_backend(), device)


@functools.cache
def _checked(name: str, device: torch.device) -> ModuleType:
    check_backend(name, device)
    return load(name)


def call(kernel: str, device: torch.device, *arguments: Any) -> Any:
    """Runs a kernel of kernels.h. Tensors must be detached and contiguous."""
    return call_in(serving(device), kernel, device, *arguments)


def dense(tensor: _MaybeTensor) -> _MaybeTensor:
    """The tensor detached and contiguous, as a kernel takes its inputs."""
    if tensor is None:
        return None
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous()
