"""The emulation catches what it is there to catch. test_emulation.py runs these."""

import ctypes
import multiprocessing
import re
from pathlib import Path

import pytest
import torch

from shared_cuda import KernelError, backends, rasterise
from shared_cuda.self_check import check_backend
from tests.kernels import test_rasterise
from tests.kernels.reference import moved, random_scene

CPU = torch.device("cpu")
SOURCES = Path(__file__).parents[2] / "shared_cuda" / "csrc" / "cuda"
# A fibre cannot pass a vote alone, so the emulation does not miss a barrier that a vote follows.
BARRIERS = [
    f"{path.name}:{number}"
    for path in sorted(SOURCES.iterdir())
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if re.search(r"__sync(threads|warp)\(", line) and "A vote follows" not in line
]


def exit_code(function):
    """Of a child that runs it, since a sanitizer ends the process that it finds at fault."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def library(backend):
    return ctypes.CDLL(backends.load(backend).__file__)


@pytest.mark.parametrize("barrier", ["nowhere:0", *BARRIERS])
def test_each_removed_barrier_is_caught(barrier, monkeypatch, capfd):
    monkeypatch.setenv("SPLAT_REMOVED_BARRIER", barrier)
    assert len(BARRIERS) > 5
    code = exit_code(lambda: check_backend("emulated", CPU))
    report = capfd.readouterr().err
    if barrier == "nowhere:0":
        assert code == 0, report
    else:
        assert code != 0 and re.search("KernelError|AddressSanitizer", report)


def test_a_wrong_gradient_is_caught():
    with backends.using("mutant"):
        test_rasterise.test_lifting_is_the_transpose_of_rendering(CPU, 3)
        with pytest.raises(AssertionError, match="largest error"):
            test_rasterise.test_colour_depth_alpha_and_their_gradients_match_the_reference(CPU, 4, False)
    with pytest.raises(KernelError, match="disagrees with the CPU about the footprints' gradient"):
        check_backend("mutant", CPU)


@pytest.mark.parametrize(("fault", "message"), [(1, "diverged"), (2, "mask at faults.cu"), (3, "diverged"), (0, "^$")])
def test_threads_that_cannot_meet_fail_the_launch(fault, message):
    launch = library("mutant").launch_faulty
    launch.restype = ctypes.c_char_p
    assert re.search(message, launch(fault).decode())


@pytest.mark.parametrize(("fault", "report"), [(4, "buffer-overflow"), (5, "buffer-overflow"), (6, "misaligned")])
def test_bad_addresses_are_caught(fault, report, capfd):
    assert exit_code(lambda: library("mutant").launch_faulty(fault)) != 0
    assert report in capfd.readouterr().err


def test_a_training_step_waits_for_the_device_once():
    waits = library("emulated").emulation_waits
    before = waits()
    with backends.using("emulated"):
        rasterise(*moved(*random_scene(0))).image.sum().backward()
    assert waits() - before == 1
