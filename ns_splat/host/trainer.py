"""`ns-train splat`: a Course inside nerfstudio's loop."""

from __future__ import annotations

import dataclasses
import logging
import math
from typing import Any

from torch import Tensor

from ns_splat.files.captures import find_points
from ns_splat.host.console import say
from ns_splat.host.loop import MethodTrainer
from ns_splat.scene.gaussians import Gaussians
from ns_splat.training.budget import parse_budget
from ns_splat.training.course import Course, Stage
from ns_splat.training.defaults import allowance
from ns_splat.training.recipe import Recipe
from ns_splat.training.seeding import seed_gaussians
from ns_splat.training.targets import Targets

logger = logging.getLogger(__name__)

_SEARCHED = 0.01  # Pixels searched for points, for each that training draws. One of those costs about ten of these.


class SplatTrainer(MethodTrainer):
    """Plain training. A method that trains Gaussians in stages overrides `first_gaussians` and `stages`."""

    course: Course
    budget: int

    def first_gaussians(self) -> Gaussians[Tensor]:
        """Also sets `budget`. Not called on a resume."""
        config, data = self.config, self.pipeline.datamanager
        self.budget = parse_budget(config.budget or str(allowance(self.pipeline.device).budget(data.train_cameras)))
        points = data.capture.points
        if points is None:
            logger.info("The capture has no points, so they are triangulated from the training photos.")
            work = (config.max_num_iterations or math.inf) * data.get_train_rays_per_batch()
            points = find_points(data.train_photos, _SEARCHED * work)
        return seed_gaussians(points, data.train_photos, self.budget // 2, config.machine.seed)

    def stages(self) -> list[Stage]:
        model = self.config.pipeline.model
        recipe = Recipe(bands_from=Recipe.bands_from[: model.sh_degree], strategy=self.config.strategy, rim=model.rim)
        return [Stage("train", recipe)]

    def step_count(self, stages: list[Stage]) -> int:
        cameras, trainings = self.pipeline.datamanager.train_cameras, sum(stage.share for stage in stages)
        return self.config.max_num_iterations or allowance(self.pipeline.device).steps(cameras, self.budget, trainings)

    def begin(self) -> None:
        targets, model = self._targets(), self.config.pipeline.model
        gaussians = self.first_gaussians().to(self.device)
        model.rasterize_mode = model.rasterize_mode or ("antialiased" if gaussians.antialiased else "classic")
        gaussians = gaussians.with_sh_degree(min(gaussians.sh_degree, model.sh_degree))
        gaussians = dataclasses.replace(gaussians, antialiased=model.rasterize_mode == "antialiased")
        stages = self.stages()
        self.course = Course(gaussians, targets, stages, self.step_count(stages), self.budget)
        self.show(gaussians)
        if self.course.steps:
            photos = f"{len(targets.photos)} photos ({len(self.pipeline.datamanager.held_out_photos)} more held out)"
            say(f"{photos}, {self.budget:,} Gaussians, {self.course.steps:,} steps on {self.pipeline.device}.")

    def resume(self, state: dict[str, Any]) -> None:
        self.budget = state["budget"]
        self.course = Course(self.pipeline.model.gaussians, self._targets(), self.stages(), 1, self.budget)
        self.course.load_state_dict(state["course"])

    def stored(self) -> dict[str, Any]:
        return {"budget": self.budget}

    def is_sound(self) -> bool:
        return self.course.is_sound()

    def train_iteration(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]]:
        if step >= self.course.step:  # Several ranks take as many of the host's steps at once.
            self._comparison = self.course.advance()
            self.pipeline.model.gaussians = self.course.gaussians
            self.journal.note_step(self.course, self._comparison.mse)
            if self.course.between_stages:
                self.keeper.clock.ring()
        comparison = self._comparison
        metrics = {"psnr": -10 * comparison.mse.log10(), "gaussians": len(self.course.gaussians)}
        return comparison.loss, {"l1": comparison.l1, "ssim": 1 - comparison.ssim}, metrics

    def _targets(self) -> Targets:
        data = self.pipeline.datamanager
        _ = data.held_out_photos  # A broken one is found now, not after the training.
        return Targets(data.train_photos, self.pipeline.device, self.config.machine.seed)
