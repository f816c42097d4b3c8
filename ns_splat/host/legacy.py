"""What the trainers that are not jobs yet need of their config."""

# ruff: noqa
# mypy: ignore-errors
from __future__ import annotations

import itertools
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import torch
import yaml
from nerfstudio.engine.trainer import TrainerConfig

from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.inputs import check_not_read
from ns_splat.files.splats import check_output
from ns_splat.job.options import flag
from shared_cuda import choose_rasteriser


class Legacy:
    KEPT_ON_RESUME = (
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

    def write(self) -> None:
        with replacing(self.get_base_dir() / "config.yml") as temporary:
            temporary.write_text(yaml.dump(self), "utf8")

    def settle(self) -> None:
        """Makes paths absolute, chooses the device, and checks what can be checked without reading anything."""
        if self.pipeline.datamanager.dataparser.max_pixels:
            self.timestamp, self.run_folder = TrainerConfig.timestamp, None
        TrainerConfig.set_timestamp(self)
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
