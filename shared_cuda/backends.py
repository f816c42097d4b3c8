"""Chooses the module whose kernels serve a device."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal, TypeVar, get_args

import torch

from shared_cuda.errors import KernelError

Rasteriser = Literal["auto", "native", "gsplat"]
_MaybeTensor = TypeVar("_MaybeTensor", torch.Tensor, torch.Tensor | None)

_CPU_BACKENDS = {"AVX512": ("avx512", "avx2", "baseline"), "AVX2": ("avx2", "baseline")}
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


@functools.cache
def cpu_backends() -> tuple[str, ...]:
    """The instruction sets that were built and that this processor runs, fastest first."""
    names = _CPU_BACKENDS.get(torch.backends.cpu.get_cpu_capability(), ("baseline",))
    return tuple(name for name in names if is_built(name))


def gpu_backend() -> str:
    """`cuda` for our kernels, or `gsplat`."""
    if _rasteriser == "native" and not is_built("cuda"):
        raise KernelError("The CUDA kernels were not built. Install again with nvcc on the PATH, or choose gsplat.")
    return "cuda" if _rasteriser != "gsplat" and is_built("cuda") else "gsplat"


@functools.cache
def is_built(name: str) -> bool:
    return importlib.util.find_spec(f"shared_cuda._{name}") is not None


@contextmanager
def using(name: str) -> Iterator[None]:
    """Serves CPU tensors with the named back end, in all threads. For tests and benchmarks."""
    _forced.append(name)
    try:
        yield
    finally:
        _forced.pop()


@functools.cache
def load(name: str) -> ModuleType:
    # glibc hands freed blocks back to the system unless it has seen a larger one freed, of up to 32 MiB. Every
    # step would then fault its pictures and lists in again.
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
    return importlib.import_module("shared_cuda.fallback" if name == "gsplat" else f"shared_cuda._{name}")


def serving(device: torch.device) -> ModuleType:
    """The back end for tensors on `device`. On a GPU it has first passed the self-check there."""
    if device.type == "cpu":
        return load(_forced[-1] if _forced else cpu_backends()[0])
    if device.type != "cuda":
        raise KernelError(f"There are no kernels for {device.type} devices.")
    return _checked(gpu_backend(), device)


@functools.cache
def _checked(name: str, device: torch.device) -> ModuleType:
    from shared_cuda.self_check import check_backend

    check_backend(name, device)
    return load(name)


@dataclass(frozen=True)
class Launch:
    """Where one kernel call runs. bindings.cpp reads these fields."""

    device: torch.device
    threads: int
    stream: int

    def allocate(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self.device)


def call(kernel: str, device: torch.device, *arguments: Any) -> Any:
    """Runs a kernel of kernels.h. Tensors must be detached and contiguous."""
    return call_in(serving(device), kernel, device, *arguments)


def call_in(backend: ModuleType, kernel: str, device: torch.device, *arguments: Any) -> Any:
    function = getattr(backend, kernel)
    if device.type == "cpu":
        return function(Launch(device, torch.get_num_threads(), 0), *arguments)
    with torch.cuda.device(device):
        return function(Launch(device, 1, torch.cuda.current_stream(device).cuda_stream), *arguments)


def dense(tensor: _MaybeTensor) -> _MaybeTensor:
    """As a kernel takes its inputs."""
    if tensor is None:
        return None
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous()
