"""The flags of `ns-train splat`, which the other methods extend.

Runs store the import paths of this class and of those it holds, so they must not move.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, field, fields
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.engine.trainer import TrainerConfig
from tyro.conf import Suppress, arg

from ns_splat.files.captures.transforms import read_json
from ns_splat.files.run_folder import CHECKPOINTS, FORMAT, check_format
from ns_splat.host.callers import variable_of
from ns_splat.host.console import refusing
from ns_splat.host.flags import Switch, specification
from ns_splat.host.frame import HostFrame
from ns_splat.host.pipeline import SplatPipelineConfig
from ns_splat.host.step_table import STEPS_PER_LOG, StepTable
from ns_splat.job.options import NESTED_FLAGS, Options, PlainOptions
from ns_splat.job.views import Views
from ns_splat.training.recipe import Strategy
from shared_cuda import DeviceChoice, Rasteriser

_LOOPBACK = "127.0.0.1"
_HOST_SETTINGS = (
    *("project_name", "machine", "logging", "viewer", "vis", "start_paused"),
    *("steps_per_eval_batch", "steps_per_eval_image", "steps_per_eval_all_images"),
)


def _trainer(config: SplatTrainerConfig, **_: Any) -> Any:
    """Every `ns-*` command imports this file, and only training needs the trainer and the method."""
    from ns_splat.host.trainer import JobTrainer

    return JobTrainer(config)


def _folder_being_opened() -> Path | None:
    """Where the `config.yml` lies that a command of nerfstudio is reading, if the run's checkpoints lie there too."""
    path = variable_of("eval_setup", "config_path")
    return path.resolve().parent if path and (path.resolve().parent / CHECKPOINTS).is_dir() else None


@dataclass
class AutoMachineConfig(MachineConfig):
    device_type: DeviceChoice = "auto"
    """By default a CUDA GPU if one can be used, and otherwise the CPU."""
    devices: Annotated[int, arg(name="num_devices")] = 1
    """The number of processes on this machine, one for each GPU."""
    machines: Annotated[int, arg(name="num_machines")] = 1
    """The number of machines."""
    # The host's launcher reads these, and so leaves the processes to ours.
    num_devices: Suppress[int] = 1
    num_machines: Suppress[int] = 1


@dataclass
class SplatTrainerConfig(TrainerConfig):
    """The flags that all methods share."""

    _target: Any = field(default_factory=lambda: _trainer)
    method_name: Suppress[str] = "splat"
    format: Suppress[int] = FORMAT
    data: Path | None = None
    """The capture: a folder of photos, a video, or a folder with transforms.json or a COLMAP model."""
    output: Path | None = None
    """Also write the result to this file, in the format of its suffix."""
    budget: str | None = None
    """How many Gaussians the result has, such as 80000 or 1.5M. By default it suits the device and the capture."""
    strategy: Strategy = "gradient"
    """How training grows to the budget: by splitting where the gradient is largest, or by 3DGS-MCMC."""
    holdout: int | None = None
    """Hold out every n-th photo in name order, from the first, for evaluation. By default 8, or none beside
    a splat that may have been trained on them all. 0 trains on all."""
    keep_cameras: Switch = False
    """Train on the given poses and lenses, even where refining them would fit the photos better."""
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
    relative_model_dir: Suppress[Path] = Path(CHECKPOINTS)
    run_folder: Suppress[Path | None] = None
    """Where the run lies that this config was read from."""

    OPTIONS: ClassVar[type[Options]] = Options
    JOB: ClassVar[str] = "ns_splat.method:SplatJob"

    def options(self) -> Options:
        """The flags, resolved. A config that was read from a run describes a new run like it."""
        values = {each.name: attrgetter(NESTED_FLAGS.get(each.name, each.name))(self) for each in fields(self.OPTIONS)}
        if self.run_folder is None:
            values["data"] = self.data or self.pipeline.datamanager.data
        if self.run_folder is not None or self.timestamp == TrainerConfig.timestamp:
            values["timestamp"] = None
        return self.OPTIONS(**values)

    def host_settings(self) -> dict[str, Any]:
        """The flags that only nerfstudio reads."""
        return {name: getattr(self, name) for name in _HOST_SETTINGS}

    def open_run(self, folder: Path, options: Options, views: Views, frame: dict[str, Any]) -> None:
        """Describes a run in the places where nerfstudio's commands look."""
        for name, value in vars(options).items():
            owner, _, last = NESTED_FLAGS.get(name, name).rpartition(".")
            setattr(attrgetter(owner)(self) if owner else self, last, value)
        self.experiment_name = options.experiment_name or folder.parent.parent.name
        self.timestamp = folder.name
        self.pipeline.rasteriser = options.rasteriser
        parser = self.pipeline.datamanager.dataparser
        parser.holdout = views.holdout
        parser.held_out = views.held_out
        parser.left_out = views.left_out
        parser.max_pixels = views.max_pixels
        parser.frame = HostFrame.around(frame["origin"], frame["viewing_distance"])
        self._place(folder, views.path)

    def get_base_dir(self) -> Path:
        return self.run_folder or super().get_base_dir()

    def __setattr__(self, name: str, value: Any) -> None:
        # ns-viewer replaces the saved viewer settings with the host's, which listen on every interface.
        if name == "viewer" and "viewer" in self.__dict__ and value.websocket_host == ViewerConfig.websocket_host:
            flags = (argument.replace("_", "-").partition("=")[0] for argument in sys.argv)
            if "--viewer.websocket-host" not in flags:
                value.websocket_host = _LOOPBACK
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Reads a `config.yml`. The run is the folder where that file lies now, so a copy never opens the original."""
        if "run_folder" in state:  # A copy in memory, or one for another process.
            self.__dict__.update(state)
            return
        with refusing():
            check_format(state.get("format"), "config.yml")
        self.__dict__.update(vars(type(self)()))
        folder = _folder_being_opened()
        if "options" in state:
            folder = folder or Path(state["folder"])
            self.__dict__.update({name: state[name] for name in _HOST_SETTINGS if name in state})
            views = Views.from_plain(state["views"], folder)
            self.open_run(folder, self.OPTIONS(**state["options"]), views, state["frame"])
        else:
            self._read_format_1(state, folder)
        self.load_dir = self.load_step = self.load_checkpoint = None

    def _read_format_1(self, state: dict[str, Any], folder: Path | None) -> None:
        """Format 1 held the whole config, with absolute paths, and only its report named the held-out photos."""
        model = self.pipeline.model._target
        self.__dict__.update(state, _target=self._target)
        self.pipeline.model._target = model
        self.machine.devices = self.machine.num_devices
        self.machine.machines = self.machine.num_machines
        self.machine.num_devices = self.machine.num_machines = 1
        stated = self.get_base_dir()
        folder = folder or stated
        capture = self.pipeline.datamanager.data
        if capture.is_relative_to(stated):  # The run wrote this capture itself.
            capture = folder / capture.relative_to(stated)
            self.data = self.holdout = None
        if (folder / "report.json").is_file():
            self.pipeline.datamanager.dataparser.held_out = read_json(folder / "report.json").get("held_out_photos")
        self._place(folder, capture)

    def _place(self, folder: Path, capture: Path) -> None:
        self.run_folder = self.pipeline.datamanager.dataparser.run = folder
        self.pipeline.datamanager.data = capture

    def set_timestamp(self) -> None:
        """The job names its folder, so that two runs of one second get two."""

    def print_to_terminal(self) -> None:
        """The settings are in `config.yml`. Printed, they would bury what the run has to say."""

    def save_config(self) -> None:
        """The job writes `config.yml`, once it has taken a folder and accepted its inputs."""


@dataclass
class PlainTrainerConfig(SplatTrainerConfig):
    """Train a Gaussian splat from a capture, on a GPU or without one."""

    cut_out: Switch = False
    """Keep only the subject that the photos circle, without its floor, table or background."""
    sam: str = PlainOptions.sam
    """The segmentation model of --cut-out: a name on the Hugging Face hub, a folder, or a .pth file."""

    OPTIONS = PlainOptions
    JOB = "ns_splat.cutout.job:PlainJob"


SPLAT = specification(PlainTrainerConfig)
