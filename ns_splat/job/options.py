"""The frozen description of a run. `ns-train` builds it from its flags, and `run` from its arguments."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, Literal, Self, Union, get_args, get_origin, get_type_hints

from ns_splat.errors import InputError
from ns_splat.training.recipe import Strategy
from ns_splat.vision.sam import SAM
from shared_cuda import Rasteriser

NESTED_FLAGS = {
    "seed": "machine.seed",
    "device": "machine.device_type",
    "sh_degree": "pipeline.model.sh_degree",
    "rasterize_mode": "pipeline.model.rasterize_mode",
    "rim": "pipeline.model.rim",
    "camera_res_scale_factor": "pipeline.datamanager.camera_res_scale_factor",
}
"""The options that nerfstudio's command line holds under a longer name."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options that every method takes. `ns-train splat --help` describes them. Paths may be given as text."""

    data: Path | None = None
    output: Path | None = None
    budget: str | None = None
    strategy: Strategy = "gradient"
    holdout: int | None = None
    keep_cameras: bool = False
    max_pixels: int | None = None
    max_num_iterations: int | None = None
    seed: int = 42
    sh_degree: Literal[0, 1, 2, 3] = 3
    rasterize_mode: Literal["classic", "antialiased"] | None = None
    rim: bool = False
    camera_res_scale_factor: float = 1.0

    output_dir: Path = Path("outputs")
    experiment_name: str | None = None
    timestamp: str | None = None
    load_dir: Path | None = None
    load_step: int | None = None
    load_checkpoint: Path | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    rasteriser: Rasteriser = "auto"
    steps_per_save: int = 2000
    save_only_latest_checkpoint: bool = True

    METHOD: ClassVar[str] = "splat"
    CONFIG: ClassVar[str] = "ns_splat.host.config.SplatTrainerConfig"
    """The class that nerfstudio's commands build from the run's `config.yml`."""
    LOCAL: ClassVar[tuple[str, ...]] = (
        *("output_dir", "experiment_name", "timestamp", "load_dir", "load_step", "load_checkpoint"),
        *("device", "rasteriser", "steps_per_save", "save_only_latest_checkpoint"),
    )
    """The options that say where and how one command runs. A resumed run does not inherit them."""
    CHANGEABLE: ClassVar[tuple[str, ...]] = ("data", "output", "max_num_iterations")
    """The options that a resumed run may change. It keeps all others."""
    KEEP_LINKS: ClassVar[tuple[str, ...]] = ("output", "load_checkpoint")
    """The paths whose own name matters, so that symbolic links in them are not resolved."""

    def __post_init__(self) -> None:
        hints = get_type_hints(type(self))
        for field in fields(self):
            value = _typed(getattr(self, field.name), hints[field.name], field.name in self.KEEP_LINKS)
            object.__setattr__(self, field.name, value)

    def check(self) -> None:
        """Refuses values that are out of range. It reads no input."""
        hints = get_type_hints(type(self))
        for name, value in self.given().items():
            kind = _without_none(hints[name])
            if value is not None and get_origin(kind) is Literal and value not in get_args(kind):
                raise InputError(f"{flag(name)} must be one of {', '.join(map(str, get_args(kind)))}, not {value}")
        for name in ("max_num_iterations", "max_pixels", "camera_res_scale_factor"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"{flag(name)} must be above 0, not {value}")
        if self.seed < 0:
            raise InputError(f"{flag('seed')} must be 0 or more, not {self.seed}")
        if self.load_step is not None and self.load_dir is None:
            raise InputError("--load-step needs a --load-dir")
        if self.load_checkpoint is not None:
            self.refuse_unused("--load-checkpoint names the checkpoint", "load_dir")
        if self.device == "cpu":
            self.refuse_unused("the run is on the CPU", "rasteriser")

    def inputs(self) -> Sequence[Path | None]:
        """The splats and runs that the options name. The run never writes over one."""
        return ()

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        defaults = vars(type(self)())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}

    def refuse_unused(self, reason: str, *names: str) -> None:
        """Raises InputError if one of the named options was given, as the run would ignore it."""
        if unused := [flag(name) for name in self.given() if name in names]:
            raise InputError(f"{' and '.join(unused)} would have no effect, as {reason}")

    def flags(self, *left_out: str) -> list[str]:
        """The words of a command that gives the same result, without the named options."""
        defaults = type(self)().plain()
        names = [name for name in self.given() if name not in (*self.LOCAL, *left_out)]
        return [word for name in names for word in _words(name, self.plain()[name], defaults[name])]

    def plain(self) -> dict[str, Any]:
        """The options as text, numbers, lists and dictionaries. Runs store this, and the constructor takes it."""
        return _plain(self)

    def inheriting(self, stored: Mapping[str, Any], started: bool) -> Self:
        """With the options of a resumed run for those not given. One that has `started` refuses a contradiction."""
        names = (stored.keys() & vars(self).keys()) - {*self.LOCAL}
        earlier = replace(self, **{name: stored[name] for name in names})
        for name, value in self.given().items():
            if started and name not in self.CHANGEABLE and value != getattr(earlier, name):
                words = _words(name, earlier.plain()[name], _plain(value))
                had = f"no {flag(name)}" if stored.get(name) is None else " ".join(words)
                raise InputError(f"the run that is resumed has {had}, which cannot change")
        return replace(earlier, **self.given())


@dataclass(frozen=True, kw_only=True)
class PlainOptions(Options):
    """The options of `ns-train splat`."""

    cut_out: bool = False
    sam: str = SAM

    CONFIG: ClassVar[str] = "ns_splat.host.config.PlainTrainerConfig"

    def check(self) -> None:
        super().check()
        if not self.cut_out:
            self.refuse_unused("nothing is segmented without --cut-out", "sam")


@dataclass(frozen=True, kw_only=True)
class ImprovingOptions(Options):
    """The options of a method that starts from a splat."""

    splat: Path | None = None

    def inputs(self) -> Sequence[Path | None]:
        return [self.splat]


def flag(name: str) -> str:
    """An option's name on the command line."""
    return "--" + NESTED_FLAGS.get(name, name).replace("_", "-")


def _words(name: str, value: Any, default: Any) -> list[str]:
    if isinstance(value, dict):
        changed = [key for key in value if value[key] != default[key]]
        return [word for key in changed for word in _words(f"{name}.{key}", value[key], default[key])]
    return [flag(name), *map(str, value if isinstance(value, list) else [value])]


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {name: _plain(item) for name, item in vars(value).items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _typed(value: Any, hint: Any, keep_links: bool) -> Any:
    """The value as the type that its field declares. Paths become absolute."""
    kind = _without_none(hint)
    if value is None:
        return None
    if kind is Path:
        path = Path(value).expanduser()
        return Path(os.path.abspath(path)) if keep_links else path.resolve()
    if get_origin(kind) is tuple:
        items = [value] if isinstance(value, str | Path) else value
        return tuple(_typed(item, get_args(kind)[0], keep_links) for item in items)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, Mapping):
        hints = get_type_hints(kind)
        return kind(**{name: _typed(item, hints.get(name), keep_links) for name, item in value.items()})
    return str(value) if kind is str else value


def _without_none(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint
