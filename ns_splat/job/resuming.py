"""Reading the run that `--load-dir` or `--load-checkpoint` names, in any format that a release has written."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ns_splat.errors import InputError
from ns_splat.files.captures.transforms import read_json
from ns_splat.files.refusal import blaming
from ns_splat.files.run_folder import CHECKPOINTS, check_format
from ns_splat.job.checkpoints import find_checkpoint, read_checkpoint
from ns_splat.job.options import Options
from ns_splat.job.store import REQUEST
from ns_splat.job.views import Views


@dataclass(frozen=True, eq=False)
class Resumed:
    """A checkpoint, with the folder that it lies in now and the photos that it was trained on."""

    folder: Path
    state: dict[str, Any]
    views: Views


def resume(options: Options) -> tuple[Options, Resumed | None]:
    """The options, completed by those of the run that they resume, and its checkpoint if it got as far as one."""
    path = options.load_checkpoint
    if options.load_dir is not None:
        folder = options.load_dir.parent if options.load_dir.name == CHECKPOINTS else options.load_dir
        if options.load_step is None and (folder / REQUEST).is_file():
            return options.inheriting(_requested(folder / REQUEST, options.METHOD), started=False), None
        path = find_checkpoint(options.load_dir, options.load_step)
    if path is None:
        return options, None

    state = read_checkpoint(path)
    folder = path.parents[1].resolve()
    if "options" not in state:
        state |= _checkpoint_of_format_1(state, folder)
    _check_method(state["method_name"], options.METHOD)
    views = views_in(state, folder)
    # A run that has posed, refined or cut out its photos goes on with its own copy, wherever the user's has moved.
    has_own = views.path.is_relative_to(folder) and views.path.exists()
    if options.data is not None and str(options.data) != state["options"]["data"] and not has_own:
        views = replace(views, path=options.data)
    # The job's own state holds the number of steps. A flag may repeat what the run chose by default.
    chosen = {name: state["views"][name] for name in ("holdout", "max_pixels") if name in options.given()}
    stored = state["options"] | chosen | {"max_num_iterations": None}
    return options.inheriting(stored, started=True), Resumed(folder, state, views)


def views_in(state: dict[str, Any], folder: Path) -> Views:
    """The photos of a checkpoint that lies in the run's `folder`."""
    return replace(Views.from_plain(state["views"], folder), training=list(state["poses"]))


def _requested(path: Path, method: str) -> dict[str, Any]:
    request = read_json(path)
    check_format(request.get("format"), path)
    with blaming(path, KeyError, AttributeError, TypeError):
        _check_method(request["method_name"], method)
        return request["options"] if "options" in request else _options_of_format_1(request)


def _check_method(stored: str, method: str) -> None:
    if stored != method:
        raise InputError(f"that is a run of `ns-train {stored}`; to start from its result, use --splat")


def _checkpoint_of_format_1(state: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The keys that format 1 lacks. It had one path for `--data` and for a capture that the run wrote itself."""
    options = _options_of_format_1(state["settings"])
    capture = Path(options["data"])
    own = (folder / capture.name).is_dir()
    views = {
        "path": capture.name if own else str(capture),
        "holdout": options["holdout"],
        "max_pixels": options["max_pixels"],
        "scale": options.get("camera_res_scale_factor", 1.0),
        "generated": state.get("rendered", False),
    }
    options["data"] = None if own else str(capture)
    return {"method_name": options["method_name"], "options": options, "views": views}


def _options_of_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1 named options as flags do, wrapped a request's paths, and grouped those of `instgs`'s search."""

    def unwrapped(value: Any) -> Any:
        if isinstance(value, list):
            return [unwrapped(item) for item in value]
        return value.get("path", value) if isinstance(value, dict) else value

    options: dict[str, Any] = {}
    for name, value in settings.items():
        group, _, last = name.rpartition(".")
        if group == "ablation":
            options.setdefault(group, {})[last] = value
        elif name == "search" and isinstance(value, dict):
            options |= value
        else:
            options[last] = unwrapped(value)
    return options
