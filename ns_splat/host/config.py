"""The flags of `ns-train splat`, which the other methods extend.

Runs store the import paths of this class and of those it holds, so they must not move.
"""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
import yaml
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.engine.trainer import TrainerConfig
from tyro.conf import Suppress

from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.inputs import check_not_read
from ns_splat.files.run_folder import FORMAT, check_format
from ns_splat.files.splats import check_output
from ns_splat.host.console import refusing
from ns_splat.host.flags import specification
from ns_splat.host.haste import spare_module_searches
from ns_splat.host.pipeline import SplatPipelineConfig
from ns_splat.host.step_table import STEPS_PER_LOG, StepTable
from ns_splat.training.recipe import Strategy
from shared_cuda import Rasteriser, choose_rasteriser

_LOOPBACK = "127.0.0.1"


def _trainer(config: SplatTrainerConfig, **options: Any) -> Any:
    """Every `ns-*` command imports this file, and only training needs the method itself."""
    from ns_splat.host.trainer import SplatTrainer

    return SplatTrainer(config, **options)


@dataclass
class AutoMachineConfig(MachineConfig):
    device_type: Literal["auto", "cpu", "cuda"] = "auto"
    """By default a CUDA GPU if there is one, and otherwise the CPU."""


@dataclass
class SplatTrainerConfig(TrainerConfig):
    """Train a Gaussian splat from a capture, on a GPU or without one."""

    _target: Any = field(default_factory=lambda: _trainer)
    method_name: Suppress[str] = "splat"
    format: Suppress[int] = FORMAT
    data: Path | None = None
    """The capture: a folder with transforms.json or a COLMAP model."""
    output: Path | None = None
    """Also write the result to this file, in the format of its suffix."""
    budget: str | None = None
    """How many Gaussians the result has, such as 80000 or 1.5M. By default it suits the device and the capture."""
    strategy: Strategy = "gradient"
    """How training grows to the budget: by splitting what the photos pull at, or by 3DGS-MCMC."""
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
    logging: LoggingConfig = field(
        default_factory=lambda: LoggingConfig(
            steps_per_log=STEPS_PER_LOG, local_writer=LocalWriterConfig(StepTable, enable=True), profiler="none"
        )
    )
    vis: Literal["viewer", "wandb", "tensorboard", "comet", "viewer+wandb", "viewer+tensorboard", "viewer+comet"] = (
        "viewer"
    )
    """Which visualiser to use."""
    steps_per_save: int = 2000
    """Steps between checkpoints. There are others about every 30 seconds, and after each stage."""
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
        "strategy",
        "holdout",
        "max_pixels",
        "machine.seed",
        "pipeline.datamanager.camera_res_scale_factor",
        "pipeline.model.rim",
        "pipeline.model.sh_degree",
        "pipeline.model.rasterize_mode",
    )
    """Each is a plain value, a path or a tuple of paths."""

    def __setattr__(self, name: str, value: Any) -> None:
        # ns-viewer replaces the saved viewer settings with the host's, which listen on every interface.
        if name == "viewer" and "viewer" in self.__dict__ and value.websocket_host == ViewerConfig.websocket_host:
            flags = (argument.replace("_", "-").partition("=")[0] for argument in sys.argv)
            if "--viewer.websocket-host" not in flags:
                value.websocket_host = _LOOPBACK
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """From a `config.yml`, which lacks the fields that came after it."""
        with refusing():
            check_format(state.get("format"), "config.yml")
        self.__dict__.update(vars(type(self)()) | state)

    def print_to_terminal(self) -> None:
        """The settings are in `config.yml`. Printed, they would bury what the run has to say."""

    def save_config(self) -> None:
        """The host calls this before it launches. The trainer calls `write` once the defaults are chosen."""
        if self.machine.num_devices != 1 or self.machine.num_machines != 1 or "TORCHELASTIC_RUN_ID" in os.environ:
            from ns_splat.host.launch import launch

            with refusing():
                launch(self)

    def write(self) -> None:
        with replacing(self.get_base_dir() / "config.yml") as temporary:
            temporary.write_text(yaml.dump(self), "utf8")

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
        self.load_dir: Path | None = self.load_dir and self.load_dir.expanduser().resolve()
        self.load_checkpoint: Path | None = self.load_checkpoint and self.load_checkpoint.expanduser().absolute()
        self.output_dir: Path = self.output_dir.expanduser().resolve()
        for name in ("max_num_iterations", "max_pixels", "pipeline.datamanager.camera_res_scale_factor"):
            if (value := self.get(name)) is not None and not value > 0:
                raise InputError(f"{flag(name)} must be above 0, not {value}")
        if self.machine.seed < 0:
            raise InputError(f"--machine.seed must be 0 or more, not {self.machine.seed}")
        self.choose_device()
        if self.output is not None:
            check_output(self.output)

    def choose_device(self) -> None:
        if self.machine.device_type == "auto":
            self.machine.device_type = "cuda" if torch.cuda.is_available() else "cpu"
        if self.machine.device_type == "cuda" and not torch.cuda.is_available():
            raise InputError("--machine.device-type cuda was given, but torch finds no CUDA GPU")

    def use_capture(self, path: Path | None) -> None:
        self.data = self.pipeline.datamanager.data = path

    def inputs(self) -> Sequence[Path | None]:
        """The files and runs that its flags name, beside the capture. The run never writes over one."""
        return ()

    def check_writes(self, inputs: Iterable[Path | None], in_place: bool = False) -> None:
        """Refuses to replace one of these files, or the result in one of these runs, unless it goes on `in_place`."""
        results = [None if in_place else self.get_base_dir() / "splat.ply", self.output]
        for written, source in itertools.product(filter(None, results), filter(None, inputs)):
            check_not_read(written, source)

    def check_method(self, method: str) -> None:
        if method != self.method_name:
            raise InputError(f"that is a run of `ns-train {method}`; to start from its result, use --splat")

    def inherit(self, stored: dict[str, Any]) -> None:
        """Takes over the settings of the run that is resumed. A flag that contradicts one is refused."""
        self.check_method(stored["method_name"])
        defaults = type(self)()
        for name in self.KEPT_ON_RESUME:
            # A flag that is newer than the run had its default there.
            value = Path(stored[name]) if name in stored["paths"] else stored.get(name, defaults.get(name))
            words = value if isinstance(value, list) else [str(value)]
            value = tuple(map(Path, value)) if isinstance(value, list) else value
            if self.get(name) not in (defaults.get(name), value):
                raise InputError(f"the run that is resumed has {flag(name)} {' '.join(words)}, which cannot change")
            self.set(name, value)
        self.use_capture(self.data or Path(stored["data"]))

    def stored(self) -> dict[str, Any]:
        """For `inherit`."""
        values = {name: self.get(name) for name in ("method_name", *self.KEPT_ON_RESUME)}
        values["data"] = self.pipeline.datamanager.data
        paths = {name: str(value) for name, value in values.items() if isinstance(value, Path)}
        lists = {name: list(map(str, value)) for name, value in values.items() if isinstance(value, tuple)}
        return values | paths | lists | {"paths": list(paths)}

    def refusal_facts(self) -> dict[str, Any]:
        """The method's own keys of `report.json`, for a run that ends before it has any."""
        return {}

    def set(self, dotted: str, value: Any) -> None:
        owner, _, last = dotted.rpartition(".")
        if owner and self.get(owner).__dataclass_params__.frozen:
            return self.set(owner, replace(self.get(owner), **{last: value}))
        setattr(self.get(owner) if owner else self, last, value)

    def get(self, dotted: str) -> Any:
        return attrgetter(dotted)(self)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


SPLAT = specification(SplatTrainerConfig)
spare_module_searches()
