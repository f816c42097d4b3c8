"""ReorgGS from end to end: take a splat or train one, reorganise it, fine-tune it, and keep the better of the two."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from ns_reorg import plan, without_photos
from ns_reorg.fresh_views import FreshViews
from ns_reorg.guard import predicted_gain
from ns_reorg.options import ReorgOptions
from ns_reorg.report import add_blending_depth
from ns_reorg.shrinking import merged_down
from ns_reorg.standard import STANDARD_STEPS
from ns_reorg.without_photos import Goal, ShrinkingCourse
from ns_splat.errors import InputError
from ns_splat.files.inputs import geodetic_origin_of
from ns_splat.files.runs import Source, load_splat
from ns_splat.files.splats import write_splat
from ns_splat.improving import ImprovingJob
from ns_splat.job.base import StepFigures
from ns_splat.job.results import Result
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import shown_weights
from ns_splat.shrinking import FileSize, MergeTree, allocate_bytes
from ns_splat.shrinking.file_size import FULL_DETAIL, Detail
from ns_splat.training.course import Course, Stage
from ns_splat.training.state import packed
from shared_cuda import morton_order

logger = logging.getLogger("ns_splat.reorg")

_NOTICEABLE = 0.5  # dB


@dataclass(frozen=True, eq=False)
class ReorgResult(Result):
    before: Gaussians[Tensor]
    """The splat that was reorganised: the input, or the one that was trained first."""
    psnr_gain: float | None
    """The decibels gained over `before` on the held-out photos, or None if there are none."""


class ReorgJob(ImprovingJob):
    options: ReorgOptions
    splat: Gaussians[Tensor]
    _untrimmed: Gaussians[Tensor] | None = None
    """The trained splat, once the result is a part of it. Only the whole can be trained further."""
    _detail = FULL_DETAIL
    """What a file that must meet a size keeps of each Gaussian."""

    def prepare(self) -> None:
        options = self.options
        if options.rounds == 0:
            options.refuse_unused("--rounds 0 reorganises nothing", "paper")
        if options.splat is None:
            return super().prepare()

        source = load_splat(options.splat)
        budget = self._budget(source)
        photographed = options.data is not None or source.capture is not None
        if not photographed and not options.paper:
            options.refuse_unused("a splat without photos is shrunk, and not reorganised", "rounds")
        if not photographed or options.paper or options.rounds == 0:
            options.refuse_unused("this run adds no rim", "rim")
        imitates = not photographed and not options.paper
        gaussians = self.take_input(source, without_photos.RENDERS) if imitates else self.take_input(source)
        gaussians = gaussians[morton_order(gaussians.means)]
        gaussians = gaussians.with_sh_degree(min(gaussians.sh_degree, options.sh_degree))
        size = self._size
        fits = size is not None and size.holds(gaussians)
        if size is not None and not fits:
            budget = self._allocate(size, gaussians)
        if options.rounds == 0 and budget != len(gaussians):
            count = f"{len(gaussians):,}"
            raise InputError(f"--rounds 0 keeps the splat's {count} Gaussians, so it cannot meet that --budget")
        self.start_course(gaussians, budget, 0 if fits and not photographed else None)
        self.before = self.splat

    def stages(self) -> list[Stage]:
        if self._imitates:
            return list(ShrinkingCourse.STAGES)
        options = self.options
        photos = self.views.train_photos
        training = super().stages() if options.splat is None else []
        rounds = plan.stages(options.rounds, options.seed, options.rim, options.paper, photos)
        fitting = [] if self._size is None else [plan.fitting(self._size, photos)]
        return training + rounds + fitting

    def default_steps(self, stages: Sequence[Stage], budget: int) -> int:
        if self._imitates:
            return without_photos.default_steps(len(self.splat), budget)
        if self.options.paper:
            return round(STANDARD_STEPS * sum(stage.share for stage in stages))
        return super().default_steps(stages, budget)

    def new_course(self, gaussians: Gaussians[Tensor], stages: Sequence[Stage], steps: int, budget: int) -> Course:
        original = gaussians if self.before is None else self.before  # A resumed run's Gaussians are merged already.
        gaussians = gaussians.with_sh_degree(min(gaussians.sh_degree, self._detail.sh_degree))
        if not self._imitates:
            return super().new_course(gaussians, stages, steps, budget)
        goal = Goal(FreshViews(original, self.options.seed), self.views.train_photos, self._size)
        return ShrinkingCourse(gaussians, goal, steps, budget)

    def step(self) -> StepFigures:
        figures = super().step()
        if self.before is None and self.course.stage.name != "train":
            self.before = self.course.stage_input
        return figures

    def finish(self) -> ReorgResult:
        before = self.before = self.splat if self.before is None else self.before
        if not self._imitates:
            self.splat = self._better_of(before, self.splat)
        if self._size is not None:
            self._untrimmed = self.course.gaussians
            self.splat = self._within(self._size).to(self.device)
        add_blending_depth(self.report, before, self.splat, self.views.train_cameras)
        self.log.lap("evaluate")
        result = super().finish()
        gain = result.psnr and result.psnr - result.report["scores"]["held_out"]["input"]["psnr"]
        return ReorgResult(**vars(result), before=before, psnr_gain=gain)

    def state_dict(self) -> dict[str, Any]:
        untrimmed = {} if self._untrimmed is None else {"untrimmed": packed(self._untrimmed)}
        return super().state_dict() | {"detail": list(self._detail)} | untrimmed

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._detail = Detail(*state.get("detail", FULL_DETAIL))
        trained = state.get("untrimmed", state["pipeline"]["gaussians"])
        super().load_state_dict(state | {"pipeline": state["pipeline"] | {"gaussians": trained}})

    def _budget(self, source: Source) -> int:
        """How many Gaussians the result has, unless a size lowers that. A size is a ceiling, and never adds any."""
        options = self.options
        given = source.gaussians
        if self._size is not None:
            return len(given)
        budget = self.budget_for(given)
        if options.data is None and source.capture is None and budget >= len(given):
            raise InputError(
                f"{options.splat}: it brings no photos, so it can only be made smaller; "
                "name its capture with --data, or give a --budget such as 50%"
            )
        return budget

    def _better_of(self, before: Gaussians[Tensor], after: Gaussians[Tensor]) -> Gaussians[Tensor]:
        """The new splat, unless it is no smaller than the input and is predicted to show new views worse."""
        gain = predicted_gain(before, after, self.views.train_photos)
        self.report.facts["predicted_gain"] = gain.decibels
        worse = f"The new splat is {-gain.decibels:.2f} dB worse than the input {gain.where}"
        advice = "A new run with more steps (--max-num-iterations) may do better."
        if len(after) >= len(before) and not gain.decibels + gain.uncertainty >= 0:
            logger.warning(f"{worse}, so the input is kept as the result. {advice}")
            return before
        if not (gain.decibels >= -_NOTICEABLE or self.views.generated):
            logger.warning(f"{worse}, with {len(after) / len(before):.0%} of its Gaussians. {advice}")
        return after

    def _allocate(self, size: FileSize, gaussians: Gaussians[Tensor]) -> int:
        """Chooses the SH degree and the rounding that use the size best. Returns how many Gaussians fit then."""
        photos = [] if self._imitates else self.views.train_photos
        tree = MergeTree(gaussians.numpy(), shown_weights(gaussians, photos).numpy(force=True) if photos else None)
        size, count = allocate_bytes(size, tree, [photo.camera for photo in photos], self.device, tuned=True)
        self._detail = size.detail
        return size.room(tree.cut, count, len(gaussians)) or count

    def _within(self, size: FileSize) -> Gaussians[np.ndarray]:
        """The splat as the file will hold it. Without photos, training has rounded its positions."""
        if self._imitates:
            return size.trimmed(self.splat)
        photos = self.views.train_photos
        return size.fitted(size.rounded(self.splat), lambda _, n: size.rounded(merged_down(self.splat, n, photos)))

    @property
    def _imitates(self) -> bool:
        """Whether the result is trained to look like the input, for lack of photos."""
        return self.views.generated and not self.options.paper

    @property
    def _size(self) -> FileSize | None:
        options = self.options
        if options.max_bytes is None or options.output is None:
            return None
        place = geodetic_origin_of(options.splat) if options.splat else None
        return FileSize(options.max_bytes, options.output, partial(write_splat, geodetic_origin=place), self._detail)
