"""Starting a run's processes. The host's launcher needs CUDA, knows no `torchrun`, and loses exit codes."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from datetime import timedelta
from multiprocessing.connection import wait
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from nerfstudio.configs.base_config import MachineConfig
from nerfstudio.engine.trainer import TrainerConfig

from ns_splat.errors import InputError
from ns_splat.host.console import refusing
from ns_splat.job.stopping import handling
from shared_cuda import choose_device, choose_rasteriser

_PATIENCE = timedelta(days=1)  # Ranks wait through whole stages of rank 0. One that dies is noticed at once.
_GRACE = 60  # seconds for the others to end, once one process has failed


def wants_processes(machine: MachineConfig) -> bool:
    """Whether the flags or `torchrun` ask for several processes, and this is not one of them yet."""
    return not dist.is_initialized() and (
        (machine.devices, machine.machines) != (1, 1) or dist.is_torchelastic_launched()
    )


def launch(config: TrainerConfig) -> NoReturn:
    """Trains as one of `torchrun`'s processes, or in one process for each device of this machine."""
    machine = config.machine
    if dist.is_torchelastic_launched():
        if machine.devices * machine.machines != 1:
            raise InputError("torchrun starts the processes, so leave out --machine.num-devices and num-machines")
        local, rank, count = (int(os.environ[name]) for name in ("LOCAL_RANK", "RANK", "WORLD_SIZE"))
        _check_gpus(config, local + 1)
        _train(config, local, rank, count, "env://")
    if machine.devices < 1 or not 0 <= machine.machine_rank < machine.machines:
        raise InputError("--machine.num-devices must be 1 or more, and machine-rank from 0 to below num-machines")
    if machine.machines > 1 and machine.dist_url == "auto":
        raise InputError("several machines need --machine.dist-url tcp://HOST:PORT, an address of the first")
    _check_gpus(config, machine.devices)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["nerfstudio.scripts.train"])
    with tempfile.TemporaryDirectory() as scratch:
        url = f"file://{scratch}/meeting" if machine.dist_url == "auto" else machine.dist_url
        threads = max(1, torch.get_num_threads() // machine.devices)
        places = [(config, local, url, threads) for local in range(machine.devices)]
        sys.exit(_supervise([context.Process(target=_work, args=place) for place in places]))


def _check_gpus(config: TrainerConfig, needed: int) -> None:
    """It only counts them, as each process must choose its own GPU before it uses any."""
    if config.machine.device_type != "cpu" and 0 < torch.cuda.device_count() < needed:
        raise InputError(f"{needed} processes need a GPU each, and torch finds {torch.cuda.device_count()}")


def _supervise(processes: list[Any]) -> int:
    """Runs them, passes signals on, and gives the first exit code that is not 0."""

    def forward(number: int, _: Any) -> None:
        for process in processes:
            if process.is_alive():
                os.kill(process.pid, number)

    for process in processes:
        process.start()
    with handling(forward):
        while running := [process for process in processes if process.is_alive()]:
            # Rank 0 may have results to write, or a viewer to serve, long after the others have ended well.
            failed = any(process.exitcode for process in processes)
            if not wait([process.sentinel for process in running], _GRACE if failed else None):
                forward(signal.SIGTERM, None)
    code = next((process.exitcode for process in processes if process.exitcode), 0)
    return code if code >= 0 else 128 - code


def _work(config: TrainerConfig, local: int, url: str, threads: int) -> NoReturn:
    def follow_launcher() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_launcher, daemon=True).start()
    machine = config.machine
    torch.set_num_threads(threads)
    if machine.machines == 1 and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    rank = machine.machine_rank * machine.devices + local
    _train(config, local, rank, machine.machines * machine.devices, url)


def _train(config: TrainerConfig, local: int, rank: int, count: int, url: str) -> NoReturn:
    from nerfstudio.scripts.train import train_loop

    if config.machine.device_type != "cpu" and local < torch.cuda.device_count():
        with suppress(RuntimeError):  # `choose_device` says why a GPU cannot be used.
            torch.cuda.set_device(local)
    with refusing():
        choose_rasteriser(config.rasteriser)
        on_gpu = choose_device(config.machine.device_type).type == "cuda"
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", url, _PATIENCE, count, rank)
    train_loop(local, count, config)
    dist.destroy_process_group()
    sys.exit(0)


def let_first_report() -> None:
    """For another rank that fails. Rank 0 probably fails too, and a launcher would end it before it has said why."""
    with suppress(RuntimeError):
        dist.irecv(torch.zeros(1), 0).wait(timedelta(seconds=10))  # type: ignore[union-attr]
