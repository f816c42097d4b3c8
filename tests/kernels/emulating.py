"""What tests need to run the CUDA kernels on the host."""

import ctypes
import importlib.util
import os
from pathlib import Path

CPU_UNDER_TEST = os.environ.get("SPLAT_SANITISED_BACKENDS", "").split()  # from sanitise.py
SANITISED = hasattr(ctypes.CDLL(None), "__asan_init") and not CPU_UNDER_TEST

# New memory is filled with NaN, so an output that a kernel leaves unwritten fails its test.
ASAN_OPTIONS = (
    "detect_leaks=0:detect_stack_use_after_return=0:malloc_fill_byte=255:max_malloc_fill_size=4000000"
    ":malloc_context_size=0:alloc_dealloc_mismatch=0"
)


def beside(backend, suffix):
    """A file that the build put next to a back end's module."""
    return Path(importlib.util.find_spec(f"shared_cuda._{backend}").origin).with_name(f"_{backend}{suffix}")


def sanitised_environment():
    return {
        **os.environ,
        "LD_PRELOAD": " ".join(beside("emulated", ".preload").read_text().split()),
        "ASAN_OPTIONS": ASAN_OPTIONS,
        "OMP_NUM_THREADS": "1",
    }
