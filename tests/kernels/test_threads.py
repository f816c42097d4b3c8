"""The CPU's kernels on several threads: OpenMP's, and in `portable16` those of our own pool."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from shared_cuda import Tally, backends, compare, modules, rasterise
from shared_cuda.arguments import Launch
from tests.kernels.conftest import CPU_BACKENDS
from tests.kernels.reference import moved, random_scene
from tests.kernels.test_rasterise import leaves

psutil = pytest.importorskip("psutil")
needs_the_pool = pytest.mark.skipif(not modules.is_built("portable16"), reason="needs SPLAT_TEST_MODULES")


@pytest.mark.parametrize("device", CPU_BACKENDS, indirect=True)
@pytest.mark.parametrize(("width", "height"), [(130, 90), (300, 140)])
def test_results_do_not_depend_on_the_threads(device, width, height):
    results = []
    threads = torch.get_num_threads()
    for count in (1, 2, 5):
        torch.set_num_threads(count)
        scene = moved(*random_scene(10, 40_000, width, height, size=0.01))
        statistics = torch.zeros(40_000, 3)
        image = rasterise(*scene, tally=Tally(0.1, 0.5, statistics)).image
        found = compare(image, torch.arange(image.numel()).view_as(image).byte(), with_gradient=True)
        image.backward(found.gradient)
        results.append([image, found.loss, statistics, *(leaf.grad for leaf in leaves(*scene))])
    torch.set_num_threads(threads)
    for other in results[1:]:
        assert all(torch.equal(a, b) for a, b in zip(results[0], other, strict=True))


def projected_by_the_pool(parameters, view, threads):
    """The footprints, as an array: a forked child cannot rely on torch's own threads."""
    footprints = torch.empty(len(parameters.means), 8)
    launch = Launch(torch.device("cpu"), threads, 0)
    backends.load("portable16").project(launch, parameters, view.camera_from_world, view, footprints, None)
    return footprints.numpy()


@needs_the_pool
def test_the_pool_keeps_its_threads_and_serves_several_callers():
    scene = random_scene(11, 20_000)
    expected = projected_by_the_pool(*scene, 1)
    before = {thread.id for thread in psutil.Process().threads()}
    projected_by_the_pool(*scene, 9)
    started = {thread.id for thread in psutil.Process().threads()} - before
    assert started
    with ThreadPoolExecutor(3) as callers:
        for found in callers.map(lambda threads: projected_by_the_pool(*scene, threads), [2, 9, 4] * 10):
            assert (found == expected).all()
    assert started <= {thread.id for thread in psutil.Process().threads()}


@needs_the_pool
def test_a_forked_child_starts_a_pool_of_its_own():
    scene = random_scene(12, 20_000)
    expected = projected_by_the_pool(*scene, 3)

    def child():
        assert (projected_by_the_pool(*scene, 3) == expected).all()
        assert psutil.Process().num_threads() >= 3

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
