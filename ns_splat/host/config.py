"""The flags of `ns-train splat`, which the other methods extend.

Runs store the import paths of this class and of those it holds, so they must not move.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from nerfstudio.configs.base_config import LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.plugins.types import MethodSpecification
from tyro.conf import Suppress

from ns_splat.errors import InputError
from ns_splat.files.inputs import check_not_read
from ns_splat.files.splats import check_output
from ns_splat.host.console import fail
from ns_splat.host.pipeline import SplatPipelineConfig
from ns_splat.host.trainer import SplatTrainer
from shared_cuda import Rasteriser, choose_rasteriser

_LOOPBACK = "127.0.0.1"


@dataclass
class AutoMachineConfig(MachineConfig):
    device_type: Literal["auto", "cpu", "cuda"] = "auto"
    """By default a CUDA GPU if there is one, and otherwise the CPU."""


@dataclass
class SplatTrainerConfig(TrainerConfig):
    """Train a Gaussian splat from a capture, on a GPU or without one."""

    _target: type = field(default_factory=lambda: SplatTrainer)
    method_name: Suppress[str] = "splat"
    data: Path | None = None
    """The capture: a folder with transforms.json or a COLMAP model."""
    output: Path | None = None
    """Also write the result to this file, in the format of its suffix."""
    budget: str | None = None
    """How many Gaussians the result has, such as 80000 or 1.5M. By default it suits the device and the capture."""
    holdout: int | None = None
    """Hold out every n-th photo in name order, from the first, for evaluation. By default 8; 0 trains on all."""
    max_pixels: int | None = None
    """Shrink larger photos to this many pixels. By default 500000 on a CPU and 2100000 on a GPU."""
    max_num_iterations: int | None = None
    """Steps in total, those before a resume included. By default they suit the device and the capture."""
    rasteriser: Rasteriser = "auto"
    """On a GPU: our kernels, or gsplat's. By default ours, if they were built."""

    pipeline: SplatPipelineConfig = field(default_factory=SplatPipelineConfig)
    machine: AutoMachineConfig = field(default_factory=AutoMachineConfig)
    viewer: ViewerConfig = field(
        default_factory=lambda: ViewerConfig(websocket_host=_LOOPBACK, quit_on_train_completion=True)
    )
    logging: LoggingConfig = field(default_factory=lambda: LoggingConfig(steps_per_log=50, profiler="none"))
    vis: Literal["viewer", "wandb", "tensorboard", "comet", "viewer+wandb", "viewer+tensorboard", "viewer+comet"] = (
        "viewer"
    )
    """Which visualiser to use."""
    steps_per_save: int = 2000
    """Steps between checkpoints."""
    # The host's options that do nothing here are not offered.
    optimizers: Suppress[dict[str, Any]] = field(default_factory=dict)
    gradient_accumulation_steps: Suppress[dict[str, int]] = field(default_factory=dict)
    mixed_precision: Suppress[bool] = False
    use_grad_scaler: Suppress[bool] = False
    log_gradients: Suppress[bool] = False
    load_scheduler: Suppress[bool] = True
    prompt: Suppress[str | None] = None

    KEPT_ON_RESUME: ClassVar[tuple[str, ...]] = (
        "budget",
        "holdout",
        "max_pixels",
        "machine.seed",
        "pipeline.datamanager.camera_res_scale_factor",
        "pipeline.model.rim",
        "pipeline.model.sh_degree",
        "pipeline.model.rasterize_mode",
    )

    def __setattr__(self, name: str, value: Any) -> None:
        # ns-viewer replaces the saved viewer settings with the host's, which listen on every interface.
        if name == "viewer" and "viewer" in self.__dict__ and value.websocket_host == ViewerConfig.websocket_host:
            flags = (argument.replace("_", "-").partition("=")[0] for argument in sys.argv)
            if "--viewer.websocket-host" not in flags:
                value.websocket_host = _LOOPBACK
        super().__setattr__(name, value)

    def print_to_terminal(self) -> None:
        """The settings are in `config.yml`. Printed, they would bury what the run has to say."""

    def save_config(self) -> None:
        """The host calls this before it launches. The trainer calls `write` once the defaults are chosen."""
        if self.machine.num_devices * self.machine.num_machines != 1:
            fail("training runs on one device, so --machine.num-devices and --machine.num-machines must be 1")

    def write(self) -> None:
        super().save_config()

    def settle(self) -> None:
        """Makes paths absolute, chooses the device, and checks what can be checked without reading anything."""
        if self.pipeline.datamanager.dataparser.max_pixels:  # From --load-config, whose run must stay as it is.
            self.timestamp = TrainerConfig.timestamp
            self.set_timestamp()
        self.pipeline.rasteriser = self.rasteriser
        choose_rasteriser(self.rasteriser)
        data = self.data or self.pipeline.datamanager.data
        self.use_capture(data and data.expanduser().resolve())
        self.output = self.output and self.output.expanduser().absolute()
        self.output_dir: Path = self.output_dir.expanduser().resolve()
        for name in ("max_num_iterations", "max_pixels", "pipeline.datamanager.camera_res_scale_factor"):
            if (value := self.get(name)) is not None and not value > 0:
                raise InputError(f"{flag(name)} must be above 0, not {value}")
        if self.machine.seed < 0:
            raise InputError(f"--machine.seed must be 0 or more, not {self.machine.seed}")
        if self.machine.device_type == "auto":
            self.machine.device_type = "cuda" if torch.cuda.is_available() else "cpu"
        if self.machine.device_type == "cuda" and not torch.cuda.is_available():
            raise InputError("--machine.device-type cuda was given, but torch finds no CUDA GPU")
        if self.output is not None:
            check_output(self.output)

    def use_capture(self, path: Path | None) -> None:
        self.data = self.pipeline.datamanager.data = path

    def check_writes(self, inputs: Iterable[Path | None], in_place: bool = False) -> None:
        """Refuses to replace one of these files, or the result in one of these runs, unless it goes on `in_place`."""
        results = [None if in_place else self.get_base_dir() / "splat.ply", self.output]
        for written, source in itertools.product(filter(None, results), filter(None, inputs)):
            check_not_read(written, source)

    def inherit(self, stored: dict[str, Any]) -> None:
        """Takes over the settings of the run that is resumed. A flag that contradicts one is refused."""
        if stored["method_name"] != self.method_name:
            method = stored["method_name"]
            raise InputError(f"the checkpoint is of `ns-train {method}`; to start from that run's result, use --splat")
        defaults = type(self)()
        for name in self.KEPT_ON_RESUME:
            value = Path(stored[name]) if name in stored["paths"] else stored[name]
            if self.get(name) not in (defaults.get(name), value):
                raise InputError(f"the run that is resumed has {flag(name)} {stored[name]}, which cannot change")
            owner, _, last = name.rpartition(".")
            setattr(self.get(owner) if owner else self, last, value)
        self.use_capture(self.data or Path(stored["data"]))

    def stored(self) -> dict[str, Any]:
        """For `inherit`."""
        values = {name: self.get(name) for name in ("method_name", "data", *self.KEPT_ON_RESUME)}
        paths = {name: str(value) for name, value in values.items() if isinstance(value, Path)}
        return values | paths | {"paths": list(paths)}

    def get(self, dotted: str) -> Any:
        return attrgetter(dotted)(self)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


SPLAT = MethodSpecification(SplatTrainerConfig(), "Train a Gaussian splat from a capture, on a GPU or without one.")
