"""Two processes on loopback."""

import multiprocessing

import torch

from tests import scenes
from tests.host.conftest import report, train

TWO = ["--machine.num-devices", 2, "--machine.device-type", "cpu"]


def held_out_psnr(folder):
    return report(folder)["scores"]["held_out"]["result"]["psnr"]


def test_two_processes_train_as_well_as_one(tmp_path, capture, splat_run):
    folder = train(tmp_path, "splat", "--data", capture, "--max-num-iterations", 250, "--budget", 1200, *TWO)
    assert held_out_psnr(folder) > held_out_psnr(splat_run) - 0.5
    assert report(folder)["gaussians"] == 1200 and len(list(folder.glob("events.*"))) == 1
    further = train(tmp_path / "b", "splat", "--load-dir", folder, "--max-num-iterations", 270)
    assert held_out_psnr(further) > held_out_psnr(folder) - 0.1


def test_a_refusal_ends_them_all(tmp_path):
    assert "no COLMAP model" in report(train(tmp_path, "splat", "--data", tmp_path, *TWO, code=1))["error"]


def _train_and_keep(rank, folder):
    from ns_reorg import plan
    from ns_splat import ranks
    from ns_splat.training.course import Course

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", world_size=2, rank=rank)
    photos, points = scenes.generated()
    plain = scenes.course_for(photos, points, budget=500)
    course = Course(plain.gaussians, plain.targets, [*plain.stages, *plan.stages(1, 0)], 121, 500)
    course.run()
    shared = ranks.shared_out("abc", lambda item: (item, rank), "Testing")
    torch.save((course.gaussians.parameters(), course.state_dict()["fit"]["log_gains"], shared), folder / f"{rank}")


def test_ranks_stay_identical_through_densifying_and_reorganising(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    multiprocessing.set_forkserver_preload(["nerfstudio.scripts.train"])
    torch.multiprocessing.start_processes(_train_and_keep, (tmp_path,), 2, start_method="forkserver")
    first, second = (torch.load(tmp_path / f"{rank}") for rank in range(2))
    torch.testing.assert_close(first[:2], second[:2], rtol=0, atol=0)
    assert len(first[0]["means"]) == 500 and first[1].any()
    assert first[2] == second[2] == [("a", 0), ("b", 1), ("c", 0)]
