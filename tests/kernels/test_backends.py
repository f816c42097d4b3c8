"""Which back end serves a GPU, and the check that it must pass first."""

import platform
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from shared_cuda import KernelError, backends, choose_rasteriser, modules, self_check

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def no_choice_outlives_a_test():
    yield
    choose_rasteriser("auto")


def altered(monkeypatch, **kernels):
    """Puts a back end with these kernels, and otherwise the CPU's, in the place of `cuda`."""
    load = modules.load
    module = SimpleNamespace(**{**vars(load("baseline")), **kernels})
    monkeypatch.setattr(modules, "load", lambda name: module if name == "cuda" else load(name))


@pytest.mark.parametrize(
    ("choice", "built", "expected"),
    [("auto", True, "cuda"), ("auto", False, "gsplat"), ("native", True, "cuda"), ("gsplat", True, "gsplat")],
)
def test_the_choice_and_the_build_decide(monkeypatch, choice, built, expected):
    monkeypatch.setattr(backends, "is_built", lambda _: built)
    choose_rasteriser(choice)
    assert backends.gpu_backend() == expected


@pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="reads /proc/cpuinfo")
def test_every_instruction_set_of_this_processor_is_built_and_so_tested():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"avx512": {"avx512vl", "avx512bw", "avx512dq"}, "avx2": {"avx2", "fma"}, "baseline": set()}
    assert modules.cpu_backends() == tuple(name for name, needed in needs.items() if needed <= flags)


def test_choices_that_cannot_be_met_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="auto, native or gsplat"):
        choose_rasteriser("fast")
    with pytest.raises(KernelError, match="no kernels for meta"):
        backends.serving(torch.device("meta"))
    monkeypatch.setattr(backends, "is_built", lambda _: False)
    choose_rasteriser("native")
    with pytest.raises(KernelError, match="not built"):
        backends.serving(torch.device("cuda", 0))


@pytest.mark.skipif(not backends.is_built("cuda"), reason="the cuda back end was not built")
def test_the_cuda_module_loads_anywhere_and_refuses_host_memory():
    with pytest.raises(KernelError, match=r"does not run \(a tensor has the wrong type or device"):
        self_check.check_backend("cuda", CPU)


def test_each_back_end_passes_with_room_to_spare_and_leaves_the_seed_alone(device, request, monkeypatch):
    monkeypatch.setattr(self_check, "_TOLERANCE", self_check._TOLERANCE / 4)
    state = torch.get_rng_state()
    with torch.inference_mode():
        self_check.check_backend(request.node.callspec.params["device"], device)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("kernel", "output"),
    [("project", -1), ("blend", -2), ("blend_backward", -2), ("lift", -1), ("project_backward", -1), ("compare", -1),
     ("adam", 1)],
)  # fmt: skip
def test_an_error_of_three_percent_in_any_kernel_is_found(monkeypatch, kernel, output):
    def wrong(*arguments):
        result = getattr(backends.load("baseline"), kernel)(*arguments)
        arguments[output].mul_(1.03)
        return result

    altered(monkeypatch, **{kernel: wrong})
    with pytest.raises(KernelError, match=r"disagrees with the CPU.*gsplat"):
        self_check.check_backend("cuda", CPU)


def test_a_kernel_that_writes_nothing_is_found(monkeypatch):
    altered(monkeypatch, lift=lambda *_: None)
    with pytest.raises(KernelError, match="about lifting"):
        self_check.check_backend("cuda", CPU)


def test_each_gpu_is_checked_once_and_one_that_fails_never_serves(monkeypatch):
    checked = []

    def check(_, device):
        checked.append(device.index)
        if device.index == 101:
            raise KernelError("wrong")

    monkeypatch.setattr(backends, "check_backend", check)
    monkeypatch.setattr(backends, "gpu_backend", lambda: "baseline")
    for _ in range(2):
        backends.serving(torch.device("cuda", 100))
        with pytest.raises(KernelError):
            backends.call("adam", torch.device("cuda", 101))
    assert checked == [100, 101, 101]
