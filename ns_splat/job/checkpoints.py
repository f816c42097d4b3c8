"""Checkpoints under nerfstudio's names, written whole and read without running anything from them."""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.run_folder import CHECKPOINTS, check_format, checkpoints_in
from ns_splat.progress import working

_INTERVAL = 30.0  # seconds
_SHARE = 0.02  # Checkpoints that the clock asks for take at most this share of a run's time.


@dataclass
class Clock:
    """Says when a checkpoint is due. A step takes a millisecond on one machine and seconds on another."""

    _next: float = field(default_factory=lambda: time.monotonic() + _INTERVAL)

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def ring(self) -> None:
        self._next = 0.0

    @contextmanager
    def saving(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        end = time.monotonic()
        self._next = end + max(_INTERVAL, (end - start) / _SHARE)


def find_checkpoint(folder: Path, step: int | None) -> Path:
    """In a run's folder or its `nerfstudio_models`: that of `step`, or else the last."""
    found = checkpoints_in(folder) or checkpoints_in(folder / CHECKPOINTS)
    if not found:
        raise InputError(f"{folder}: " + ("it holds no checkpoint" if folder.is_dir() else "no such folder"))
    if step is not None and step not in found:
        raise InputError(f"{folder}: it holds no checkpoint of step {step}; the last is {max(found)}")
    return found[max(found) if step is None else step]


@working("Reading the checkpoint")
def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        check_format(state["pipeline"]["format"], path)
        return state
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (OSError, RuntimeError, EOFError, ValueError, LookupError, TypeError, pickle.UnpicklingError):
        advice = "to start from a finished run, use --splat"
        raise InputError(f"{path}: it is damaged, or another method's; {advice}") from None


@working("Saving a checkpoint")
def write_checkpoint(state: dict[str, Any], folder: Path, only_latest: bool) -> None:
    """The one before goes only once this one is on the disk."""
    path = folder / f"step-{state['step']:09d}.ckpt"
    # Written beside the folder, as a half-written file inside it would break the host's search for the last step.
    with replacing(path, within=folder.parent) as temporary, temporary.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch buries a full disk's error under one of its own.
            raise (error.__context__ or error) from None
        file.flush()
        os.fsync(file.fileno())
        folder.mkdir(exist_ok=True)
    for step, other in checkpoints_in(folder).items():
        # A later step is of a course that this one replaces, and the host's commands would open it.
        if step > state["step"] or (other != path and (only_latest or step == 0)):
            other.unlink()
