"""Which device a command gets, on machines whose driver, card or build is not as it should be."""

import warnings

import pytest
import torch

from shared_cuda import KernelError, backends, choose_device, choose_rasteriser, devices

GPU = torch.device("cuda", 0)


@pytest.fixture
def machine(monkeypatch):
    """Describes a machine to torch. By default all is well there."""

    def describe(driver=(13, 0), torch_cuda="13.0", card=(8, 6), built=True, fault=None, complaint=None, hidden=False):
        def is_available():
            if complaint:
                warnings.warn(complaint, stacklevel=1)
            return bool(driver and driver >= (13, 0) and torch_cuda and not complaint and not hidden)

        def check(name, device):
            if fault:
                raise fault

        monkeypatch.setattr(devices, "driver_cuda_version", lambda: driver)
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "card")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90", "sm_120", "compute_120"])
        monkeypatch.setattr(backends, "is_built", lambda _: built)
        monkeypatch.setattr(backends, "_checked", check)

    devices._best_device.cache_clear()
    yield describe
    devices._best_device.cache_clear()
    choose_rasteriser("auto")


def test_a_working_gpu_is_chosen_in_silence(machine, capsys):
    machine()
    assert choose_device() == choose_device("cuda") == choose_device(GPU) == GPU
    assert choose_device("cpu") == torch.device("cpu")
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("description", [{"driver": None}, {"hidden": True}])
def test_without_a_gpu_there_is_nothing_to_say(machine, capsys, description):
    machine(**description)
    assert choose_device().type == "cpu"
    assert capsys.readouterr() == ("", "")
    with pytest.raises(KernelError, match="no CUDA GPU"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("description", "cause", "remedy"),
    [
        ({"driver": (12, 4), "complaint": "The driver\nis too old"}, "supports CUDA 12.4", "driver to 580"),
        ({"card": (6, 1)}, "capability 6.1, and this torch needs 7.5", "torch for an older CUDA"),
        ({"torch_cuda": None}, "built without CUDA", "Install torch with CUDA"),
        ({"complaint": "Error 804\nat length"}, "Error 804", "nvidia-smi"),
        ({"built": False}, "were not built", "Install ns-splat again"),
        ({"fault": KernelError("It disagrees. Choose gsplat.")}, "disagrees", "gsplat"),
        ({"fault": torch.OutOfMemoryError()}, "is full", "End the programs"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_auto_falls_back_with_one_line_and_cuda_fails(machine, capsys, description, cause, remedy):
    machine(**description)
    assert choose_device().type == choose_device().type == "cpu"
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Using the CPU") and cause in line and remedy in line
    choose_rasteriser("native")
    with pytest.raises(KernelError, match=cause):
        choose_device("cuda")


def test_gsplat_serves_a_build_without_kernels_when_it_is_asked_for(machine):
    machine(built=False)
    choose_rasteriser("gsplat")
    assert choose_device() == GPU


@pytest.mark.parametrize(
    ("wanted", "message"), [("cuda:1", "no GPU 1"), ("mps", "auto, cpu, cuda"), ("gpu", "not gpu")]
)
def test_devices_that_do_not_exist_are_refused(machine, wanted, message):
    machine()
    with pytest.raises(KernelError, match=message):
        choose_device(wanted)
