"""Chooses between the GPU and the CPU, and explains why a GPU cannot be used."""

from __future__ import annotations

import functools
import importlib.util
import re
import sys
import warnings
from typing import Literal

import numpy as np
import torch

from shared_cuda import backends
from shared_cuda.driver import driver_cuda_version
from shared_cuda.errors import KernelError

DeviceChoice = Literal["auto", "cpu", "cuda"]

_FIRST_DRIVER = {11: 450, 12: 525, 13: 580}  # for each major version of CUDA
_OLDER_TORCH = "install torch for an older CUDA, and then ns-splat again (docs/install.md)"


class _NoGpu(KernelError):
    """The machine shows no NVIDIA GPU at all, so there is nothing to remedy."""


def choose_device(wanted: str | torch.device = "auto") -> torch.device:
    """The device to work on, for `auto`, `cpu`, `cuda` or `cuda:N`. A GPU that is returned has passed the self-check.

    `auto` never fails. Where the machine has a GPU that cannot be used, it prints the cause and the remedy in one line,
    once, and returns the CPU. An explicit GPU raises KernelError with that line. Call `choose_rasteriser` first.
    """
    if wanted == "auto":
        return _best_device(backends.chosen_rasteriser())
    if not re.fullmatch(r"(cpu|cuda)(:\d+)?", str(wanted)):
        raise KernelError(f"The device must be auto, cpu, cuda or cuda:N, not {wanted}.")
    if torch.device(wanted).type == "cpu":
        return torch.device("cpu")
    return _checked(_supported_gpu(torch.device(wanted).index))


def upload(values: torch.Tensor | np.ndarray, device: torch.device) -> torch.Tensor:
    """Values of the host on `device`. They go through pinned memory, as a plain `to` would wait for the GPU's queue."""
    tensor = torch.as_tensor(values)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


@functools.cache
def _best_device(rasteriser: backends.Rasteriser) -> torch.device:
    try:
        gpu = _supported_gpu(None)
        # Unless it was asked for, gsplat does not stand in where it would first compile for many minutes.
        if rasteriser == "auto" and backends.gpu_backend() == "gsplat" and not importlib.util.find_spec("gsplat.csrc"):
            raise KernelError(backends.NOT_BUILT)
        return _checked(gpu)
    except _NoGpu:
        pass
    except KernelError as error:
        print(f"Using the CPU, as the GPU cannot be used. {error}", file=sys.stderr, flush=True)
    return torch.device("cpu")


def _supported_gpu(index: int | None) -> torch.device:
    """The GPU of that index, or else the current one, if torch can run on it."""
    with warnings.catch_warnings(record=True) as complaints:  # torch would explain an old driver or card at length.
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            raise _why_torch_finds_no_gpu([str(each.message) for each in complaints])
        if index is not None and index >= torch.cuda.device_count():
            raise KernelError(f"There is no GPU {index}: torch finds {torch.cuda.device_count()}.")
        try:
            gpu = torch.device("cuda", torch.cuda.current_device() if index is None else index)
            major, minor = torch.cuda.get_device_capability(gpu)
        except RuntimeError as error:
            raise KernelError(_cannot_start(str(error))) from error
    oldest = min(map(int, re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))), default=0)
    if 10 * major + minor < oldest:
        raise KernelError(
            f"The {torch.cuda.get_device_name(gpu)} has compute capability {major}.{minor}, "
            f"and this torch needs {oldest / 10}. For this card, {_OLDER_TORCH}."
        )
    return gpu


def _why_torch_finds_no_gpu(complaints: list[str]) -> KernelError:
    driver = driver_cuda_version()
    if driver is None:
        return _NoGpu("This machine has no NVIDIA driver, so torch finds no CUDA GPU.")
    if torch.version.cuda is None:
        return KernelError("This torch was built without CUDA. Install torch with CUDA, and then ns-splat again.")
    needed = int(torch.version.cuda.partition(".")[0])
    if driver[0] < needed:
        return KernelError(
            f"The NVIDIA driver supports CUDA {driver[0]}.{driver[1]}, and this torch needs CUDA {needed}. "
            f"Update the driver to {_FIRST_DRIVER.get(needed, 'the newest')} or later, or {_OLDER_TORCH}."
        )
    if complaints:
        return KernelError(_cannot_start(complaints[0]))
    return _NoGpu("torch finds no CUDA GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")


def _cannot_start(complaint: str) -> str:
    cause = complaint.strip().partition("\n")[0][:200]
    return f"CUDA does not start ({cause}). Check that nvidia-smi runs, and restart the machine if its driver is new."


def _checked(gpu: torch.device) -> torch.device:
    try:
        backends.serving(gpu)
    except torch.OutOfMemoryError as error:
        raise KernelError(f"The memory of {gpu} is full. End the programs that nvidia-smi lists.") from error
    return gpu
