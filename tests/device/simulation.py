"""A GPU for machines without one. It raises where a real one would, and records the host's waits and transfers.

    with simulated_gpu() as gpu:
        ...  # `shared_cuda.choose_device()` now gives cuda:0
        print(gpu.events)

The CPU's kernels do the work. It shows neither speed, nor the use of memory, nor races between streams.
"""

import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from shared_cuda import backends, devices, modules, neighbours
from tests.device.tensors import GPU, Places, is_gpu, tensors_in

MEMORY = 8 << 30
_KERNELS_THAT_WAIT = {"blend"}  # for the number of (tile, Gaussian) pairs, as test_emulated_faults.py shows


@contextmanager
def simulated_gpu(allow_faults=False):
    """Yields the `Places` that record what happens. A fault fails the block even if the program caught it."""
    if torch.cuda.is_available():
        pytest.skip("the other tests run on this machine's real GPU")
    if not hasattr(torch.overrides, "redispatch_function"):
        pytest.skip("the simulated GPU needs a newer torch")
    places = Places()
    with ExitStack() as stack:
        for owner, replacements in (*_kernels(places), *_threads(places), *_torch_cuda(places)):
            stack.enter_context(mock.patch.multiple(owner, **replacements))
        for cached in (backends._checked, devices._best_device):
            cached.cache_clear()
            stack.callback(cached.cache_clear)
        stack.callback(setattr, places, "active", False)
        with places:
            yield places
    assert allow_faults or not places.faults, "\n".join(places.faults)


def sites(events, kind):
    """How often each line of the source caused events of this kind."""
    return Counter(event.site for event in events if event.kind == kind)


def _kernels(places):
    """The `cuda` back end, made of the CPU's kernels. Each back end refuses the other's tensors."""
    load, call_in = modules.load, modules.call_in

    def nearest(_launch, points, queries, k, *outputs):
        with torch._C.DisableTorchFunction():
            for output, found in zip(outputs, neighbours._nearest_on_host(points, queries, k), strict=True):
                output.copy_(found)

    cuda = SimpleNamespace(**vars(load(modules.cpu_backends()[0])), nearest=nearest)

    def checked_call(backend, kernel, device, *arguments):
        if any((places.place(tensor) == GPU) != is_gpu(device) for tensor in tensors_in(arguments)):
            places.fail(f"The kernel {kernel} on {device} is given a tensor of another device")
        if is_gpu(device) and kernel in _KERNELS_THAT_WAIT:
            places.wait()
        return call_in(backend, kernel, device, *arguments)

    replacements = {"load": lambda name: cuda if name == "cuda" else load(name), "call_in": checked_call}
    return (modules, replacements), (backends, {**replacements, "is_built": lambda _: True})


def _threads(places):
    """torch keeps its modes for each thread, so new threads enter this one."""
    bootstrap = threading.Thread._bootstrap_inner

    def within_the_mode(thread):
        with places:
            bootstrap(thread)

    return ((threading.Thread, {"_bootstrap_inner": within_the_mode}),)


def _torch_cuda(places):
    class Generator(torch.Generator):
        device = None

        def __new__(cls, device="cpu"):
            generator = super().__new__(cls)
            generator.device = torch.device(device)
            return generator

    class StreamOrEvent:
        """All work is done by the time that anyone asks."""

        cuda_stream = 0

        def __init__(self, *_, **__):
            pass

        def synchronize(self):
            places.wait()

        def query(self):
            places.finish_copies()
            return True

        def record_event(self, *_):
            return StreamOrEvent()

        record = wait = wait_event = wait_stream = __init__

    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (9, 0),
        "get_device_name": "simulated GPU",
        "get_device_properties": SimpleNamespace(name="simulated GPU", total_memory=MEMORY, major=9, minor=0),
        "get_arch_list": ["sm_90"],
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "mem_get_info": (MEMORY, MEMORY),
        "memory_allocated": 0,
        "memory_reserved": 0,
        "max_memory_allocated": 0,
        "reset_peak_memory_stats": None,
        "set_device": None,
        "device": nullcontext(),
        "stream": nullcontext(),
    }
    cuda = {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()}
    cuda.update(
        dict.fromkeys(("Event", "Stream", "current_stream"), StreamOrEvent), synchronize=lambda *_: places.wait()
    )
    return (torch.cuda, cuda), (torch, {"Generator": Generator})
