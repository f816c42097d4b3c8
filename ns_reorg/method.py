"""ReorgGS from end to end: take a splat or train one, reorganise it, fine-tune it, and keep the better of the two."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from ns_reorg import plan
from ns_reorg.fresh_views import FreshViews
from ns_reorg.options import ReorgOptions
from ns_reorg.report import add_blending_depth
from ns_reorg.shrinking import merged_down
from ns_splat.errors import InputError
from ns_splat.files.runs import Source, load_splat
from ns_splat.improving import ImprovingJob
from ns_splat.job.base import StepFigures
from ns_splat.job.results import Result
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.shrinking import FileSize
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
            options.refuse_unused("this run does not densify", "rim")
        gaussians = self.take_input(source)
        already_fits = not photographed and budget == len(gaussians)
        self.start_course(gaussians[morton_order(gaussians.means)], budget, 0 if already_fits else None)
        self.before = self.splat

    def stages(self) -> list[Stage]:
        options = self.options
        photos = self._merging_photos
        training = super().stages() if options.splat is None else []
        if self._imitates:
            rounds = plan.without_photos()
        else:
            rounds = plan.stages(options.rounds, options.seed, options.rim, options.paper, photos)
        fitting = [] if self._size is None else [plan.fitting(self._size, photos)]
        return training + rounds + fitting

    def default_steps(self, stages: Sequence[Stage], budget: int) -> int:
        return plan.steps_without_photos(budget) if self._imitates else super().default_steps(stages, budget)

    def new_course(self, gaussians: Gaussians[Tensor], stages: Sequence[Stage], steps: int, budget: int) -> Course:
        if not self._imitates:
            return super().new_course(gaussians, stages, steps, budget)
        original = gaussians if self.before is None else self.before  # A resumed run's Gaussians are merged already.
        views = FreshViews(original, self.views.train_photos, self.options.seed)
        return Course(merged_down(gaussians, budget), views, stages, steps, budget)

    def step(self) -> StepFigures:
        figures = super().step()
        if self.before is None and self.course.stage.name != "train":
            self.before = self.course.stage_input
        return figures

    def finish(self) -> ReorgResult:
        before = self.before = self.splat if self.before is None else self.before
        if isinstance(views := self.course.targets, FreshViews):
            self.splat = self._tuned_or_merged(before, views)
        self.splat = self._better_of(before, self.splat)
        if self._size is not None:
            self._untrimmed = self.course.gaussians
            self.splat = self._size.fitted(self.splat, partial(merged_down, photos=self._merging_photos))
        add_blending_depth(self.report, before, self.splat, self.views.train_cameras)
        self.log.lap("evaluate")
        result = super().finish()
        gain = result.psnr and result.psnr - result.report["scores"]["held_out"]["input"]["psnr"]
        return ReorgResult(**vars(result), before=before, psnr_gain=gain)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | ({} if self._untrimmed is None else {"untrimmed": packed(self._untrimmed)})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trained = state.get("untrimmed", state["pipeline"]["gaussians"])
        super().load_state_dict(state | {"pipeline": state["pipeline"] | {"gaussians": trained}})

    def _budget(self, source: Source) -> int:
        """How many Gaussians the result has. A size is a ceiling, and never adds any."""
        options = self.options
        given = source.gaussians
        if self._size is not None:
            budget = self._size.count(given.with_sh_degree(min(given.sh_degree, options.sh_degree)))
        else:
            budget = self.budget_for(given)
            if options.data is None and source.capture is None and budget >= len(given):
                raise InputError(
                    f"{options.splat}: it brings no photos, so it can only be made smaller; "
                    "name its capture with --data, or give a --budget such as 50%"
                )
        if options.rounds == 0 and budget != len(given):
            raise InputError(f"--rounds 0 keeps the splat's {len(given):,} Gaussians, so it cannot meet that --budget")
        return budget

    def _better_of(self, before: Gaussians[Tensor], after: Gaussians[Tensor]) -> Gaussians[Tensor]:
        """The new splat, unless it is no smaller than the input and shows the training photos worse."""
        shortfall = plan.shortfall(before, after, self.views.train_photos)
        worse = f"The new splat is {shortfall:.2f} dB worse than the input on the training photos"
        advice = "A new run with more steps (--max-num-iterations) may do better."
        if len(after) >= len(before) and not shortfall <= 0:
            logger.warning(f"{worse}, so the input is kept as the result. {advice}")
            return before
        if not (shortfall <= _NOTICEABLE or self.views.generated):
            logger.warning(f"{worse}, with {len(after) / len(before):.0%} of its Gaussians. {advice}")
        return after

    def _tuned_or_merged(self, before: Gaussians[Tensor], views: FreshViews) -> Gaussians[Tensor]:
        """Where merging loses next to nothing, the noise of training can lose more."""
        best = views.closest([self.splat, merged_down(before, len(self.splat))])
        if best is not self.splat:
            logger.info("Fine-tuning did not improve on the merged Gaussians, so those are the result.")
        return best

    @property
    def _imitates(self) -> bool:
        """Whether the result is trained to look like the input, for lack of photos."""
        return self.views.generated and not self.options.paper

    @property
    def _merging_photos(self) -> Sequence[Photo]:
        """Those that say what matters in the splat. Its own renders do not, as it may be seen from anywhere."""
        return () if self._imitates else self.views.train_photos

    @property
    def _size(self) -> FileSize | None:
        options = self.options
        return (
            None if options.max_bytes is None or options.output is None else FileSize(options.max_bytes, options.output)
        )
