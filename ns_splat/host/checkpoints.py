"""Checkpoints under nerfstudio's names, written whole and read without running anything from them."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import torch

from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.checkpoint_names import checkpoints_in
from ns_splat.host.pipeline import FORMAT

_FOLDER = "nerfstudio_models"


def find_checkpoint(folder: Path, step: int | None) -> Path:
    """In a run's folder or its `nerfstudio_models`: that of `step`, or else the last."""
    found = checkpoints_in(folder) or checkpoints_in(folder / _FOLDER)
    if not found:
        raise InputError(f"{folder}: " + ("it holds no checkpoint" if folder.is_dir() else "no such folder"))
    if step is not None and step not in found:
        raise InputError(f"{folder}: it holds no checkpoint of step {step}; the last is {max(found)}")
    return found[max(found) if step is None else step]


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (OSError, RuntimeError, EOFError, ValueError, KeyError, IndexError, pickle.UnpicklingError):
        state = None
    if not isinstance(state, dict) or "course" not in state:
        raise InputError(f"{path}: it is damaged, or another method's; to start from a finished run, use --splat")
    if state["pipeline"]["format"] > FORMAT:
        raise InputError(f"{path}: it was written by a later version of ns-splat")
    return state


def write_checkpoint(state: dict[str, Any], folder: Path, only_latest: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"step-{state['step']:09d}.ckpt"
    # Written beside the folder, as a half-written file inside it would break the host's search for the last step.
    with replacing(folder.parent / path.name) as temporary:
        torch.save(state, temporary)
    (folder.parent / path.name).replace(path)
    for step, other in checkpoints_in(folder).items():
        # A later step is of a run that this one replaces, and the host's commands would open it.
        if step > state["step"] or (only_latest and other != path):
            other.unlink()
