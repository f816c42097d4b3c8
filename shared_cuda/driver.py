"""Asks the NVIDIA driver for its version. The build runs this file too, so it needs only the standard library."""

from __future__ import annotations

import ctypes


def driver_cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the NVIDIA driver supports, or None without a driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None
