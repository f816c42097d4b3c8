"""A run's folder: taking it, and keeping the run's description and checkpoints in it."""

from __future__ import annotations

import fcntl
import itertools
import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import yaml

from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing, sweep
from ns_splat.files.run_folder import CHECKPOINTS, FORMAT, holds_run, make_room
from ns_splat.job.checkpoints import Clock, write_checkpoint
from ns_splat.job.options import Options

REQUEST = "request.json"
"""Holds a run's options until its first checkpoint, so that `--load-dir` can start it again."""
_OWN_CAPTURES = ("views*", "capture*")


class RunStore:
    """The folder of one run. An earlier run in it stays as it is until `claim`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.clock = Clock()
        self.saved_step: int | None = None
        """The number of steps that the folder's last checkpoint has done."""
        self.resumable = False
        """Whether `--load-dir` would take this run up from the folder."""
        self._lock: IO[str] | None = None
        self._own: set[Path] = set()

    @staticmethod
    def take(parent: Path, name: str | None) -> RunStore:
        """Locks the named folder, or else a new one that is named after the time."""
        parent.mkdir(parents=True, exist_ok=True)
        store = RunStore(_new_folder(parent) if name is None else parent / name)
        store.folder.mkdir(parents=True, exist_ok=True)
        store._lock = (store.folder / ".lock").open("a")
        try:
            fcntl.flock(store._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            store.release()
            raise InputError(f"{store.folder}: another run is using it; give this one another --timestamp") from None
        return store

    def release(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def unused(self, stem: str) -> Path:
        """A free name in the folder. What an earlier run has under `stem` stays, as its result needs it."""
        names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
        path = next(self.folder / name for name in names if not (self.folder / name).exists())
        self._own.add(path)
        return path

    def copy_in(self, capture: Path) -> Path:
        """Copies another run's own capture into the folder, so that the other run can be deleted."""
        copy = self.unused(capture.name.partition("-")[0])
        with replacing(copy) as temporary:
            shutil.copytree(capture, temporary)
        return copy

    def write_request(self, options: Options) -> None:
        with replacing(self.folder / REQUEST) as temporary:
            temporary.write_text(json.dumps(describe(options), indent=1))
        self.resumable = True

    def withdraw_request(self) -> None:
        """After a refusal, `--load-dir` must find the earlier run again, if that is still in the folder."""
        if holds_run(self.folder):
            (self.folder / REQUEST).unlink(missing_ok=True)

    def claim(self, results: Sequence[str], capture: Path) -> None:
        """Moves an earlier run out of the way, with the method's `results`, now that the inputs are accepted."""
        sweep(self.folder)
        found = [path for pattern in (*results, *_OWN_CAPTURES) for path in self.folder.glob(pattern)]
        earlier = [path for path in found if path not in self._own and not capture.is_relative_to(path)]
        make_room(self.folder, [path.name for path in earlier])

    def write_config(self, options: Options, **more: Any) -> None:
        """Writes `config.yml`, from which nerfstudio's commands build the method's config class."""
        state = {**describe(options), "folder": str(self.folder), **more}
        with replacing(self.folder / "config.yml") as temporary:
            temporary.write_text(f"!!python/object:{options.CONFIG}\n{yaml.dump(state, sort_keys=False)}", "utf8")

    def save(self, state: dict[str, Any], steps_done: int, only_latest: bool) -> None:
        with self.clock.saving():
            write_checkpoint(state, self.folder / CHECKPOINTS, only_latest)
        (self.folder / REQUEST).unlink(missing_ok=True)
        self.saved_step = steps_done
        self.resumable = True


def describe(options: Options) -> dict[str, Any]:
    """The description of a run that its request, its `config.yml` and its checkpoints share."""
    return {"format": FORMAT, "method_name": options.METHOD, "options": options.plain()}


def _new_folder(parent: Path) -> Path:
    """Runs that start in the same second are told apart by a number."""
    stamp = time.strftime("%Y-%m-%d_%H%M%S")
    folder = parent / stamp
    for number in itertools.count(2):
        try:
            folder.mkdir()
            break
        except FileExistsError:
            folder = parent / f"{stamp}_{number}"
    return folder
