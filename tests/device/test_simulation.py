"""The simulated GPU catches planted faults, lets through what CUDA allows, and counts waits and transfers."""

import threading

import numpy as np
import pytest
import torch

from shared_cuda import Adam, choose_device, rasterise, upload
from tests.device.simulation import simulated_gpu, sites
from tests.device.tensors import DeviceFault
from tests.kernels.reference import moved, random_scene
from tests.kernels.test_instancing import instances_of, leaves, random_template


class ForgetsTheDeviceInItsBackwardPass(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return 2 * x

    @staticmethod
    def backward(_, gradient):
        return gradient * torch.full((3,), 2.0)


def draws_with_the_camera_on_the_host(x):
    parameters, view = random_scene(0)
    rasterise(moved(parameters, view, x.device)[0], view)


FAULTS = {
    "a factory without a device": lambda x: x + torch.arange(3),
    "an array from NumPy": lambda x: torch.eye(3, device=x.device) @ torch.from_numpy(np.ones(3, np.float32)),
    "a view of a result": lambda x: (2 * x)[None].T.detach().numpy(),
    "a NumPy function": lambda x: np.median(x),
    "a NumPy operand": lambda x: x * np.ones(3),
    "a host tensor indexed by the GPU": lambda x: torch.ones(3)[x > 0],
    "host values through an index": lambda x: x.__setitem__(x.argsort(), torch.ones(3)),
    "a host scalar in a stack": lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
    "a sum into a host scalar": lambda x: torch.tensor(1.0).add_(x.sum()),
    "the host's generator": lambda x: torch.randn(3, device=x.device, generator=torch.Generator()),
    "the GPU's generator": lambda x: torch.randn(3, generator=torch.Generator(x.device)),
    "a product of integers": lambda x: x.long() @ x.long(),
    "a model left on the host": lambda x: torch.nn.Linear(3, 1)(x),
    "a gradient": lambda x: torch.autograd.grad(x.requires_grad_().square().sum(), x)[0].numpy(),
    "a backward pass": lambda x: ForgetsTheDeviceInItsBackwardPass.apply(x.requires_grad_()).sum().backward(),
    "a download that has not arrived": lambda x: x.to("cpu", non_blocking=True).sum(),
    "a kernel's argument": draws_with_the_camera_on_the_host,
}

# Each with its waits, uploads and downloads.
ALLOWED = {
    "arithmetic with a host scalar": (lambda x: (x * torch.tensor(2.0) + x.new_ones(3)).sum(), 0, 0, 0),
    "a masked fill": (lambda x: x.__setitem__(x > 0, 0), 0, 0, 0),
    "the GPU's generator": (lambda x: x.normal_(generator=torch.Generator(x.device).manual_seed(0)), 0, 0, 0),
    "a branch": (lambda x: bool(x.any()), 1, 0, 0),
    "a mask as an index": (lambda x: x[x > 0], 1, 0, 0),
    "a scalar as an index": (lambda x: x[x.argmax()], 1, 0, 0),
    "a list as an index": (lambda x: x[[0, 2]], 1, 1, 0),
    "a constant": (lambda x: x + x.new_tensor([1, 2, 3]), 1, 1, 0),
    "a small upload": (lambda x: torch.ones(3).to(x.device, non_blocking=True), 0, 1, 0),
    "a large upload": (lambda x: torch.ones(20_000).to(x.device, non_blocking=True), 1, 1, 0),
    "a pinned upload": (lambda x: upload(torch.ones(20_000), x.device), 0, 1, 0),
    "a download": (lambda x: x.cpu().numpy() + x.numpy(force=True), 2, 0, 2),
    "a model on the GPU": (lambda x: torch.nn.Linear(3, 1).to(x.device)(x).sum().backward(), 2, 2, 0),
}


@pytest.mark.filterwarnings("ignore:__array_wrap__")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_raises_on_the_gpu_and_not_on_the_cpu(fault):
    FAULTS[fault](torch.ones(3))
    with simulated_gpu(allow_faults=True), pytest.raises(DeviceFault):
        FAULTS[fault](torch.ones(3, device=choose_device()))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_fault_in_another_thread_fails_the_test_and_names_its_line():
    with pytest.raises(AssertionError, match=r"NumPy, at device/test_simulation.py:\d+"), simulated_gpu():
        thread = threading.Thread(target=lambda: torch.ones(3, device="cuda").numpy())
        thread.start()
        thread.join()


@pytest.mark.parametrize("case", ALLOWED)
def test_waits_and_transfers_are_counted(case):
    action, *expected = ALLOWED[case]
    with simulated_gpu() as gpu:
        action(torch.ones(3, device="cuda"))
    assert [sites(gpu.events, kind).total() for kind in ("wait", "upload", "download")] == expected


def test_results_are_those_of_the_cpu():
    def stepped(device):
        parameters, view = moved(*random_scene(1), device)
        rasterise(parameters, view, optimiser=Adam({"means": 0.1})).image.sum().backward()
        return torch.cat([parameters.means, view.camera_from_world.grad.T]).cpu()

    with simulated_gpu():
        found = stepped(choose_device())
    assert torch.equal(found, stepped("cpu"))


def test_any_number_of_templates_add_one_wait_to_a_frame():
    with simulated_gpu() as gpu:
        parameters, view = moved(*random_scene(2), choose_device())
        templates = [instances_of(*leaves(random_template(seed, view), "cuda")) for seed in range(4)]
        gpu.events.clear()
        rendering = rasterise(parameters, view, instances=templates)
        rendering.image.sum().backward()
    assert all(len(places) for places in rendering.shown)
    assert sites(gpu.events, "wait").total() == 2, sites(gpu.events, "wait")
    assert max(event.size for event in gpu.events) < 1000
