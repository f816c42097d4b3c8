"""Finds, loads and calls the modules that hold the kernels, one for each back end."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from types import ModuleType
from typing import Any

import torch

from shared_cuda.arguments import Launch

_CPU_BACKENDS = {"AVX512": ("avx512", "avx2", "baseline"), "AVX2": ("avx2", "baseline")}


@functools.cache
def is_built(name: str) -> bool:
    return importlib.util.find_spec(f"shared_cuda._{name}") is not None


@functools.cache
def cpu_backends() -> tuple[str, ...]:
    """The instruction sets that were built and that this processor runs, fastest first."""
    names = _CPU_BACKENDS.get(torch.backends.cpu.get_cpu_capability(), ("baseline",))
    return tuple(name for name in names if is_built(name))


@functools.cache
def load(name: str) -> ModuleType:
    # glibc hands freed blocks back to the system unless it has seen a larger one freed, of up to 32 MiB. Every
    # step would then fault its pictures and lists in again.
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
    return importlib.import_module("shared_cuda.fallback" if name == "gsplat" else f"shared_cuda._{name}")


def call_in(backend: ModuleType, kernel: str, device: torch.device, *arguments: Any) -> Any:
    """Runs one of the back end's kernels: on torch's threads, or on torch's current stream."""
    function = getattr(backend, kernel)
    if device.type == "cpu":
        return function(Launch(device, torch.get_num_threads(), 0), *arguments)
    with torch.cuda.device(device):
        return function(Launch(device, 1, torch.cuda.current_stream(device).cuda_stream), *arguments)
