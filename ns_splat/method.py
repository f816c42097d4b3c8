"""Plain 3D Gaussian splatting: seed Gaussians at the capture's points, and train them on its photos."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from ns_splat.files.captures import find_points, up_of_shots
from ns_splat.job.base import Job, StepFigures
from ns_splat.progress import say
from ns_splat.scene.gaussians import Gaussians
from ns_splat.training.budget import parse_budget
from ns_splat.training.course import Course, Stage
from ns_splat.training.defaults import allowance
from ns_splat.training.recipe import FROM_SEEDS
from ns_splat.training.seeding import seed_gaussians
from ns_splat.training.targets import Targets

logger = logging.getLogger(__name__)

_SEARCHED = 0.01  # Pixels searched for points, for each that training draws. One of those costs about ten of these.


class SplatJob(Job):
    """A job whose steps are a `Course` of training stages. Other methods override `prepare` and `stages`."""

    course: Course

    def prepare(self) -> None:
        self.views = self.open_capture(self.options.data)
        self.start_course(*self.seeded())

    def stages(self) -> list[Stage]:
        """The stages of training. A resumed run builds them again, from its options and views."""
        options = self.options
        bands_from = FROM_SEEDS.bands_from[: options.sh_degree]
        recipe = replace(FROM_SEEDS, bands_from=bands_from, strategy=options.strategy, rim=options.rim)
        return [Stage("train", recipe)]

    def seeded(self) -> tuple[Gaussians[Tensor], int]:
        """The first Gaussians for training from photos alone, and the budget that they grow to."""
        options = self.options
        cameras = self.views.train_cameras
        budget = parse_budget(options.budget or str(allowance(self.device).budget(cameras, options.max_num_iterations)))
        points = self.views.capture.points
        if points is None:
            logger.info("The capture has no points, so they are triangulated from the training photos.")
            work = (options.max_num_iterations or math.inf) * cameras[0].width * cameras[0].height
            points = find_points(self.views.train_photos, _SEARCHED * work)
        up = up_of_shots(self.views.train_shots)
        return seed_gaussians(points, self.views.train_photos, budget // 2, options.seed, up), budget

    def start_course(self, gaussians: Gaussians[Tensor], budget: int, steps: int | None = None) -> None:
        """Sets up training from these Gaussians, for `steps` steps, or else for as many as the options ask."""
        options = self.options
        gaussians = gaussians.to(self.device).with_sh_degree(min(gaussians.sh_degree, options.sh_degree))
        if options.rasterize_mode is not None:
            gaussians = replace(gaussians, antialiased=options.rasterize_mode == "antialiased")
        self.splat = gaussians
        stages = self.stages()
        if steps is None:
            steps = options.max_num_iterations or self.default_steps(stages, budget)
        self.course = self.new_course(gaussians, stages, steps, budget)
        held_out = self.views.held_out_photos
        if steps:
            photos = f"{len(self.views.train_photos)} photos ({len(held_out)} more held out)"
            say(f"{photos}, {budget:,} Gaussians, {steps:,} steps on {self.device}.")

    def default_steps(self, stages: Sequence[Stage], budget: int) -> int:
        return allowance(self.device).steps(self.views.train_cameras, budget, sum(stage.share for stage in stages))

    def new_course(self, gaussians: Gaussians[Tensor], stages: Sequence[Stage], steps: int, budget: int) -> Course:
        return Course(gaussians, self.targets(), stages, steps, budget)

    def targets(self) -> Targets:
        return Targets(self.views.train_photos, self.device, self.options.seed)

    @property
    def steps(self) -> int:
        return self.course.steps

    @property
    def steps_done(self) -> int:
        return self.course.step

    def step(self) -> StepFigures:
        figures = self.step_of(self.course)
        self.splat = self.course.gaussians
        return figures

    def step_of(self, course: Course) -> StepFigures:
        """Advances the course, and logs the step."""
        comparison = course.advance()
        self.log.note_error(comparison.mse, course.step, course.steps)
        self.log.lap(course.stage.name)
        if course.between_stages:
            self.store.clock.ring()
        losses = {"l1": comparison.l1, "ssim": 1 - comparison.ssim}
        metrics = {"psnr": -10 * comparison.mse.log10(), "gaussians": len(course.gaussians)}
        return StepFigures(comparison.loss, losses, metrics)

    def reschedule(self, steps: int) -> None:
        self.course.reschedule(steps)

    def is_sound(self) -> bool:
        return self.course.is_sound()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"course": self.course.state_dict(), "budget": self.course.budget}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.course = self.new_course(self.background, self.stages(), 1, state["budget"])
        self.course.load_state_dict(state["course"])
