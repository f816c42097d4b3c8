"""`ns-train`: nerfstudio's loop, viewer and loggers around a Course."""

from __future__ import annotations

import dataclasses
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils import writer
from torch import Tensor

import shared_cuda
from ns_splat.errors import InputError
from ns_splat.files.captures import find_points
from ns_splat.host import checkpoints, results
from ns_splat.host.console import fail, noting, say
from ns_splat.host.data import CaptureConfig
from ns_splat.host.frame import HostFrame
from ns_splat.host.journal import Journal
from ns_splat.host.pipeline import SplatPipeline
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training.budget import parse_budget
from ns_splat.training.course import Course, Stage
from ns_splat.training.defaults import allowance
from ns_splat.training.recipe import Recipe
from ns_splat.training.seeding import seed_gaussians
from ns_splat.training.targets import Targets

if TYPE_CHECKING:
    from ns_splat.host.config import SplatTrainerConfig

logger = logging.getLogger(__name__)


class SplatTrainer(Trainer):
    """Plain training. Another method overrides `read_input`, `first_gaussians`, `stages` and `conclude`."""

    config: SplatTrainerConfig
    pipeline: SplatPipeline
    course: Course
    budget: int

    def __init__(self, config: SplatTrainerConfig, local_rank: int = 0, world_size: int = 1) -> None:
        self.config, self.journal = config, Journal()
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
        """Reads what the method needs besides the capture, and may set `config.data`. Not called on a resume."""

    def first_gaussians(self) -> Gaussians[Tensor]:
        """Also sets `budget`. Not called on a resume."""
        config, data = self.config, self.pipeline.datamanager
        self.budget = parse_budget(config.budget or str(allowance(self.pipeline.device).budget(data.train_cameras)))
        points = data.capture.points
        if points is None:
            logger.info("The capture has no points, so they are triangulated from the training photos.")
            points = find_points(data.train_photos)
        return seed_gaussians(points, data.train_photos, self.budget // 2, config.machine.seed)

    def stages(self) -> list[Stage]:
        model = self.config.pipeline.model
        return [Stage("train", Recipe(bands_from=Recipe.bands_from[: model.sh_degree], rim=model.rim))]

    def conclude(self) -> None:
        """May replace the model's Gaussians, once the steps are done and before they are written."""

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
        targets = Targets(data.train_photos, device, config.machine.seed)
        held_out = data.held_out_photos  # A broken one is found now, not after the training.

        if self._resumed is None:
            self._start(targets)
        else:
            self._resume(self._resumed, targets)
        self._resumed = None
        config.max_num_iterations, self._start_step = self.course.steps, self.course.step
        config.write()
        config.data = None  # Until `setup` ends, so that the viewer saves camera paths in the run, not in the capture.
        say(
            f"{len(targets.photos)} photos ({len(held_out)} more held out), {self.course.budget:,} Gaussians, "
            f"{self.course.steps:,} steps on {device}."
        )
        return Optimizers({}, {})

    def _start(self, targets: Targets) -> None:
        config, model = self.config, self.config.pipeline.model
        gaussians = self.first_gaussians().to(self.device)
        model.rasterize_mode = model.rasterize_mode or ("antialiased" if gaussians.antialiased else "classic")
        gaussians = gaussians.with_sh_degree(min(gaussians.sh_degree, model.sh_degree))
        gaussians = dataclasses.replace(gaussians, antialiased=model.rasterize_mode == "antialiased")
        stages, cameras = self.stages(), self.pipeline.datamanager.train_cameras
        default = allowance(self.pipeline.device).steps(cameras, self.budget, sum(stage.share for stage in stages))
        self.course = Course(gaussians, targets, stages, config.max_num_iterations or default, self.budget)
        self._show(gaussians)

    def _resume(self, state: dict[str, Any], targets: Targets) -> None:
        was, now = state["poses"], _poses(targets)
        if was.keys() != now.keys() or not all(np.allclose(was[name], now[name], 1e-9, 1e-9) for name in now):
            raise InputError(f"{self.config.data}: its photos or cameras are not those of the run that is resumed")
        self.budget = state["budget"]
        self.pipeline.load_pipeline(state["pipeline"], state["step"])
        gaussians, before = self.pipeline.model.gaussians, self.pipeline.model.before
        self.course = Course(gaussians, targets, self.stages(), 1, self.budget)
        self.course.load_state_dict(state["course"])
        steps = self.config.max_num_iterations or self.course.steps
        if steps < self.course.step or self.course.step == steps < self.course.steps:
            raise InputError(f"--max-num-iterations is a total, and must be above the {self.course.step} steps done")
        self.course.reschedule(steps)
        self._show(self.course.gaussians)
        self.pipeline.model.before = before

    def _show(self, gaussians: Gaussians[Tensor]) -> None:
        distance = viewing_distance(gaussians, self.pipeline.datamanager.train_cameras)
        self.config.pipeline.datamanager.dataparser.frame = HostFrame.around(gaussians.origin, distance)
        self.pipeline.build_model()
        self.pipeline.model.gaussians = gaussians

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

    def train_iteration(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]]:
        comparison = self.course.advance()
        self.pipeline.model.gaussians = self.course.gaussians
        self.journal.note_step(self.course, comparison.mse)
        metrics = {"psnr": -10 * comparison.mse.log10(), "gaussians": len(self.course.gaussians)}
        return comparison.loss, {"l1": comparison.l1, "ssim": 1 - comparison.ssim}, metrics

    def save_checkpoint(self, step: int = 0) -> None:
        state = {
            "step": max(0, self.course.step - 1),
            "pipeline": self.pipeline.stored(),
            "course": self.course.state_dict(),
            "budget": self.budget,
            "settings": self.config.stored(),
            "poses": _poses(self.course.targets),
            "journal": self.journal.stored(),
        }
        checkpoints.write_checkpoint(state, self.checkpoint_dir, self.config.save_only_latest_checkpoint)

    def _after_train(self) -> None:
        self.training_state = "completed"
        writer.write_out_storage()
        with self.train_lock:
            if self.course.step < self.course.steps:
                self.save_checkpoint()
                say(f"Stopped after {self.course.step} of {self.course.steps} steps. To go on:")
                say(f"  {results.resume_command(self.config)}")
                sys.exit(128 + (self._signal or signal.SIGINT))
            self.conclude()
            self.save_checkpoint()
            results.write_results(self.config, self.pipeline, self.journal, self.course.steps)

    @contextmanager
    def _reporting_refusals(self) -> Iterator[None]:
        try:
            with noting(self.journal.notices):
                yield
        except KeyboardInterrupt:  # The host would print a traceback and exit with 0.
            sys.exit(128 + signal.SIGINT)
        except (InputError, OSError, MemoryError, torch.OutOfMemoryError, shared_cuda.KernelError) as error:
            results.write_refusal(self.config, self.journal, str(error))
            fail(str(error))


def _poses(targets: Targets) -> dict[str, list[list[float]]]:
    return {photo.name: photo.camera.camera_from_world.matrix.tolist() for photo in targets.photos}
