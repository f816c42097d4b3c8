"""A run on disk: where it starts from, what it keeps as it goes, and what becomes of an earlier run in its folder."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ns_splat.files.atomic import replacing, sweep
from ns_splat.files.captures import write_capture
from ns_splat.files.run_folder import holds_run, make_room, unused_views
from ns_splat.host import request
from ns_splat.job import checkpoints
from ns_splat.scene.photo import Photo

if TYPE_CHECKING:
    from ns_splat.host.config import SplatTrainerConfig


class Keeper:
    """Until `claim`, an earlier run in the folder stays as it is."""

    def __init__(self, config: SplatTrainerConfig) -> None:
        self.config, self.clock = config, checkpoints.Clock()
        self.step: int | None = None
        """The steps that the folder's last checkpoint has done."""
        self._flags: dict[str, Any] = {}
        self._announced = self._in_place = False

    @property
    def resumable(self) -> bool:
        return self._announced or self._in_place

    def open(self) -> dict[str, Any] | None:
        """Settles the config, and reads the checkpoint that it names, if it does."""
        config = self.config
        request.take_up(config)
        config.settle()
        self._flags, path = request.flags_of(config), config.load_checkpoint
        if config.load_dir is not None:
            path = checkpoints.find_checkpoint(config.load_dir, config.load_step)
        if path is None:
            if config.experiment_name or config.data:  # Otherwise the inputs have yet to name the folder.
                self.announce()
            return None
        state, run = checkpoints.read_checkpoint(path), path.parents[1]
        config.inherit(state["settings"])
        # A run's own views are in its folder, wherever that is now. They go on with it, so that it can be deleted.
        views = run / Path(state["settings"]["data"]).name
        if own_views := "data" not in self._flags and (views / "transforms.json").is_file():
            config.experiment_name = config.experiment_name or run.parent.parent.name
            config.use_capture(views)
        config.check_writes([run], in_place=True)
        self._in_place = run.resolve() == config.get_base_dir().resolve()
        self.announce()
        if own_views and not self._in_place:
            with replacing(copy := unused_views(config.get_base_dir())) as temporary:
                shutil.copytree(views, temporary)
            config.use_capture(copy)
        # Saved, these would send ns-eval to the checkpoint that this run started from.
        config.load_dir = config.load_step = config.load_checkpoint = None
        return state

    def announce(self) -> None:
        """From here on, `--load-dir` takes the folder. Nothing is written there before this."""
        self.config.check_writes(self.config.inputs())
        if not self.resumable:
            request.write(self._flags, self.config.get_base_dir())
            self._announced = True

    def keep_views(self, training: Sequence[Photo], held_out: Sequence[Photo]) -> None:
        self.announce()
        with replacing(folder := unused_views(self.config.get_base_dir())) as temporary:
            write_capture(temporary, training, held_out)
        self.config.use_capture(folder)

    def claim(self, results: Sequence[str], step: int) -> None:
        """Makes the folder this run's, now that its inputs are accepted. `results` are the method's own files."""
        assert self.config.data is not None
        folder = self.config.get_base_dir()
        sweep(folder)
        if self._in_place:
            self.step = step
        else:
            views = [path.name for path in folder.glob("views*") if not self.config.data.is_relative_to(path)]
            make_room(folder, [*results, *views])
        self.config.write()

    def save(self, state: dict[str, Any], step: int) -> None:
        config = self.config
        with self.clock.saving():
            checkpoints.write_checkpoint(state, config.get_checkpoint_dir(), config.save_only_latest_checkpoint)
        (config.get_base_dir() / request.NAME).unlink(missing_ok=True)
        self.step = step

    def withdraw(self) -> None:
        """After a refusal, `--load-dir` must find the earlier run again, if that is still in the folder."""
        with suppress(OSError):
            if self._announced and holds_run(self.config.get_base_dir()):
                (self.config.get_base_dir() / request.NAME).unlink(missing_ok=True)
