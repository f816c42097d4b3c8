"""A run's flags, kept until its first checkpoint so that `--load-dir` can start it again."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ns_splat.files.atomic import replacing
from ns_splat.files.captures.transforms import read_json
from ns_splat.files.refusal import blaming
from ns_splat.files.run_folder import CHECKPOINTS, check_format

if TYPE_CHECKING:
    from ns_splat.host.config import SplatTrainerConfig

NAME = "request.json"
# Where and how it runs is for the command that resumes it to say.
_NOT_KEPT = {"_target", "output_dir", "timestamp", "load_config", "vis", "viewer", "logging", "machine", "dataparser"}


def flags_of(config: SplatTrainerConfig) -> dict[str, Any]:
    """Those that were given, by their dotted names."""
    defaults = type(config)()
    names = [name for name in ("machine.seed", *_names(config)) if config.get(name) != defaults.get(name)]
    return {name: config.get(name) for name in ("format", "method_name", *names)}


def write(flags: dict[str, Any], run: Path) -> None:
    run.mkdir(parents=True, exist_ok=True)
    with replacing(run / NAME) as temporary:
        temporary.write_text(json.dumps(flags, indent=1, default=lambda path: {"path": str(path)}))


def take_up(config: SplatTrainerConfig) -> None:
    """If `--load-dir` names a run that has no checkpoint yet, takes its flags in place of those not given."""
    if config.load_dir is None or config.load_step is not None:
        return
    path = (config.load_dir.parent if config.load_dir.name == CHECKPOINTS else config.load_dir) / NAME
    if not path.is_file():
        return
    flags, defaults = read_json(path), type(config)()
    check_format(flags.get("format"), path)
    config.load_dir = None
    with blaming(path, KeyError, AttributeError, TypeError):
        config.check_method(flags["method_name"])
        for name in flags.keys() & {"machine.seed", *_names(config)}:
            if config.get(name) == defaults.get(name):
                config.set(name, _restored(flags[name]))


def _names(config: Any, prefix: str = "") -> Iterator[str]:
    for name in (field.name for field in dataclasses.fields(config) if field.name not in _NOT_KEPT):
        value = getattr(config, name)
        yield from _names(value, f"{prefix}{name}.") if dataclasses.is_dataclass(value) else [prefix + name]


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_restored, value))
    return Path(value["path"]) if isinstance(value, dict) else value
