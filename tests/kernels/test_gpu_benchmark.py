"""The GPU benchmark's own code, on the CPU at a tiny size."""

import json

import pytest
import torch

pytest.importorskip("gsplat")
pytest.importorskip("pytorch_msssim")

from benchmarks import gpu
from tests.device.simulation import simulated_gpu
from tests.kernels import gsplat_on_cpu


@pytest.fixture(autouse=True)
def stand_in():
    with gsplat_on_cpu.installed():
        yield
    gpu.choose_rasteriser("auto")


def test_both_sides_draw_the_same_picture_and_are_timed(tmp_path):
    sizes = ["--counts", "100", "--size", "32", "16", "--views", "2", "--rounds", "1"]
    gpu.main([*sizes, "--device", "cpu", "--output", str(tmp_path / "a.json"), "--profile", str(tmp_path / "b.txt")])
    figures = json.loads((tmp_path / "a.json").read_text())["100"]
    assert figures["PSNR between the renders"] > 40
    assert figures["step speed-up"] == figures["gsplat's step"]["ms"] / figures["our step"]["ms"]
    assert "aten::sum" in (tmp_path / "b.txt").read_text()


def test_our_side_runs_on_the_simulated_gpu(capsys):
    with simulated_gpu():
        gpu.main(["--counts", "100", "--size", "32", "16", "--views", "2", "--rounds", "1", "--without-gsplat"])
    assert "peak MB" in capsys.readouterr().out


def test_both_sides_start_from_the_same_loss_and_lower_it():
    bench = gpu.prepared(100, 32, 16, 1, 1, torch.device("cpu"))
    ours, theirs = ([work(i).item() for i in range(5)] for work in (gpu.our_step(bench), gpu.gsplat_step(bench)))
    assert ours[0] == pytest.approx(theirs[0], rel=0.1)
    assert ours[-1] < ours[0] and theirs[-1] < theirs[0]
