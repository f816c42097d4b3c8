"""Chooses the compiled module that serves a device."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

_CPU_BACKENDS = {"AVX512": ("avx512", "avx2", "baseline"), "AVX2": ("avx2", "baseline")}
_forced: list[str] = []


@functools.cache
def cpu_backends() -> tuple[str, ...]:
    """The instruction sets that were built and that this processor runs, fastest first."""
    names = _CPU_BACKENDS.get(torch.backends.cpu.get_cpu_capability(), ("baseline",))
    return tuple(name for name in names if is_built(name))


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
    if device.type != "cpu":
        raise RuntimeError(f"no kernels were built for {device.type}")
    module = importlib.import_module(f"shared_cuda._{_forced[-1] if _forced else cpu_backends()[0]}")
    return getattr(module, kernel)(Launch(device, torch.get_num_threads(), 0), *arguments)


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """As a kernel takes its inputs."""
    return tensor.detach().contiguous()
