"""What every method's `ns-train` does around its steps: refusals, resuming, signals, checkpoints and results."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils import writer
from torch import Tensor

import shared_cuda
from ns_splat.errors import InputError
from ns_splat.host import checkpoints, results
from ns_splat.host.account import Account
from ns_splat.host.console import fail, noting, say
from ns_splat.host.data import CaptureConfig
from ns_splat.host.frame import HostFrame
from ns_splat.host.journal import Journal
from ns_splat.host.pipeline import SplatPipeline
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training.defaults import allowance
from ns_splat.training.state import unpacked

if TYPE_CHECKING:
    from ns_splat.host.config import SplatTrainerConfig


class Work(Protocol):
    """A method's steps, such as a `Course`."""

    step: int

    @property
    def steps(self) -> int: ...

    def reschedule(self, steps: int) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...


class MethodTrainer(Trainer):
    """A method supplies `begin`, `resume` and the host's `train_iteration`, and may override the other hooks."""

    config: SplatTrainerConfig
    pipeline: SplatPipeline
    course: Work

    def __init__(self, config: SplatTrainerConfig, local_rank: int = 0, world_size: int = 1) -> None:
        self.config, self.journal = config, Journal()
        self.account = Account()
        self._resumed: dict[str, Any] | None = None
        self._signal = 0
        with self._reporting_refusals():
            config.settle()
            path = config.load_checkpoint
            if config.load_dir is not None:
                path = checkpoints.find_checkpoint(config.load_dir, config.load_step)
            if path is not None:
                self._resumed = checkpoints.read_checkpoint(path)
                config.inherit(self._resumed["settings"])
                config.check_writes([path.absolute().parents[1]], in_place=True)
                self.journal.take_over(self._resumed["journal"])
            else:
                self.read_input()
            if config.data is None:
                raise InputError("no capture was given; name one with --data")
        # Saved, these would send ns-eval to the checkpoint that this run started from.
        config.load_dir = config.load_step = config.load_checkpoint = None
        super().__init__(config, local_rank, world_size)

    def read_input(self) -> None:
        """Reads the other inputs, and may call `config.use_capture`. Not called on a resume."""

    def begin(self) -> None:
        """Sets `course`, and calls `show`. The capture can be read now. Not called on a resume."""
        raise NotImplementedError

    def resume(self, state: dict[str, Any]) -> None:
        """Sets `course` from a checkpoint, which the pipeline has loaded."""
        raise NotImplementedError

    def stored(self) -> dict[str, Any]:
        """Further keys of a checkpoint."""
        return {}

    def conclude(self) -> None:
        """May replace the model's Gaussians and add to `account`, once the steps are done and before the writing."""

    def show(self, gaussians: Gaussians[Tensor]) -> None:
        """Gives the model its first Gaussians, and the viewer a frame that suits them."""
        distance = viewing_distance(gaussians, self.pipeline.datamanager.train_cameras)
        self.config.pipeline.datamanager.dataparser.frame = HostFrame.around(gaussians.origin, distance)
        self.pipeline.build_model()
        self.pipeline.model.gaussians = gaussians

    def setup(self, test_mode: Any = "val") -> None:
        with self._reporting_refusals():
            data = self.config.data
            try:
                super().setup(test_mode)
            finally:
                self.config.data = data
        self.journal.lap("load")

    def setup_optimizers(self) -> Optimizers:
        """The host calls this once the pipeline exists, and before the viewer does. The course is our optimiser."""
        config, data, device = self.config, self.pipeline.datamanager, self.pipeline.device
        config.holdout = CaptureConfig.holdout if config.holdout is None else config.holdout
        parser = config.pipeline.datamanager.dataparser
        parser.holdout, parser.run = config.holdout, self.base_dir
        parser.max_pixels = config.max_pixels = config.max_pixels or allowance(device).max_pixels
        config.check_writes([data.capture.points_file])
        if self._resumed is None:
            self.begin()
        else:
            self._resume(self._resumed)
        self._resumed = None
        config.max_num_iterations, self._start_step = self.course.steps, self.course.step
        config.write()
        config.data = None  # Until `setup` ends, so that the viewer saves camera paths in the run, not in the capture.
        return Optimizers({}, {})

    def _resume(self, state: dict[str, Any]) -> None:
        was, now = state["poses"], self._poses()
        if was.keys() != now.keys() or not all(np.allclose(was[name], now[name], 1e-9, 1e-9) for name in now):
            raise InputError(f"{self.config.data}: its photos or cameras are not those of the run that is resumed")
        self.show(unpacked(state["pipeline"]["gaussians"], self.pipeline.device))
        self.pipeline.load_pipeline(state["pipeline"], state["step"])
        self.resume(state)
        steps = self.config.max_num_iterations or self.course.steps
        if steps < self.course.step or self.course.step == steps < self.course.steps:
            raise InputError(f"--max-num-iterations is a total, and must be above the {self.course.step} steps done")
        self.course.reschedule(steps)

    def _poses(self) -> dict[str, list[list[float]]]:
        shots = self.pipeline.datamanager.train_shots
        return {shot.name: shot.camera.camera_from_world.matrix.tolist() for shot in shots}

    def _load_checkpoint(self) -> None:
        """Done by `setup_optimizers`."""

    def _check_viewer_warnings(self) -> None:
        """The host warns that nothing is evaluated, but every run ends with its held-out scores."""

    def train(self) -> None:
        total = self.course.steps
        self.config.max_num_iterations = total - self.course.step  # The host counts from where it resumes.
        handlers = {number: signal.signal(number, self._stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            with self._reporting_refusals():
                super().train()
        finally:
            self.config.max_num_iterations = total
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if not self.config.viewer.quit_on_train_completion:
            self._train_complete_viewer()

    def _stop(self, number: int, _: Any) -> None:
        """Lets the step end, so that the checkpoint is whole. A second signal does not wait."""
        if self._signal:
            sys.exit(128 + number)
        self._signal, self.stop_training = number, True

    def save_checkpoint(self, step: int = 0) -> None:
        state = {
            "step": max(0, self.course.step - 1),
            "pipeline": self.pipeline.stored(),
            "course": self.course.state_dict(),
            "settings": self.config.stored(),
            "poses": self._poses(),
            "journal": self.journal.stored(),
            **self.stored(),
        }
        checkpoints.write_checkpoint(state, self.checkpoint_dir, self.config.save_only_latest_checkpoint)

    def _after_train(self) -> None:
        self.training_state = "completed"
        if self.course.step > self._start_step:  # The host's log fails without a step.
            writer.write_out_storage()
        with self.train_lock:
            if self.course.step < self.course.steps:
                self.save_checkpoint()
                say(f"Stopped after {self.course.step} of {self.course.steps} steps. To go on:")
                say(f"  {results.resume_command(self.config)}")
                sys.exit(128 + (self._signal or signal.SIGINT))
            self.conclude()
            self.save_checkpoint()
            results.write_results(self.config, self.pipeline, self.journal, self.course.steps, self.account)
        if self.account.failures:
            fail(" ".join(self.account.failures))

    @contextmanager
    def _reporting_refusals(self) -> Iterator[None]:
        try:
            with noting(self.journal.notices):
                yield
        except KeyboardInterrupt:  # The host would print a traceback and exit with 0.
            sys.exit(128 + signal.SIGINT)
        except (InputError, OSError, MemoryError, torch.OutOfMemoryError, shared_cuda.KernelError) as error:
            results.write_refusal(self.config, self.journal, self.account, str(error))
            fail(str(error))
