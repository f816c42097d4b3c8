"""The training of the method, given the repeats: merge their copies, fine-tune all together, and keep what fits."""

from __future__ import annotations

import logging
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from ns_instgs.finding import Repeat
from ns_instgs.templates.background import Background, fixed_background, lean_background, whole_background
from ns_instgs.templates.joint_fit import JointFit
from ns_instgs.templates.merging import merged, seen_in
from ns_instgs.templates.options import FineTuneOptions
from ns_instgs.templates.trainable import TrainableTemplate
from ns_instgs.templates.validation import Judge, PsnrLosses
from ns_splat import ranks
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.training.course import Course, Stage
from ns_splat.training.recipe import Recipe
from ns_splat.training.state import packed, unpacked
from ns_splat.training.targets import Targets
from shared_cuda import Comparison

logger = logging.getLogger("ns_splat.instgs")

_DEFAULT = FineTuneOptions()
FINE_TUNE = Stage("fine-tune", _DEFAULT.template, 0.5)
RESIZE = Stage(
    "resize", Recipe(bands_from=(), shrinks=((0.4, 2.0),), masked_weight=0.0), 0.5, lambda gaussians, _: gaussians
)
"""Brings a splat that was given to another budget."""
# Decibels that may be lost in new views. The prediction for one instance is off by about a third of a decibel.
_INSTANCE_TOLERANCE = 1.0  # on an instance's own pixels
_SCENE_TOLERANCE = 0.5  # on whole pictures, and on the background's pixels
_UNSETTLED = 1.0  # What may still be regained after the trial, once the rates fall.
_USUAL_AT_REVIEW = 1.0  # A template or a background that is large enough may lose this while the rates are high.
_PER_DOUBLING = 0.3  # What a template that is too lean regains with twice the Gaussians.
_MOST_DOUBLINGS = 2
_LEAST_EPOCHS = 10  # A merged background needs to see each photo about this often to recover.


@dataclass(frozen=True, eq=False)
class Outcome:
    scene: InstancedScene[Tensor]
    """With no templates, its background is the input as it was."""
    found: int = 0
    """The number of copies that were found, including those that stayed plain."""
    replaced: Sequence[Sequence[Tensor]] = ()
    """The input's rows that each instance of each template stands for."""
    predicted: PsnrLosses | None = None
    """What it loses against the input in new views."""
    on_photos: PsnrLosses | None = None
    """What it loses on the training photos."""


class InstancingCourse(Course):
    """Plain stages, if there are any, and then `FINE_TUNE`. `share` must be called between the two."""

    def __init__(
        self,
        gaussians: Gaussians[Tensor],
        targets: Targets,
        stages: Sequence[Stage],
        steps: int,
        budget: int,
        tuning: FineTuneOptions = _DEFAULT,
    ) -> None:
        super().__init__(gaussians, targets, stages, steps, budget)
        self.tuning = tuning
        self.found: int | None = None
        """How many copies the search gave. From then on, `stage_input` is the plain splat."""

    @property
    def awaits_repeats(self) -> bool:
        return self.found is None and self.step >= [0, *self._ends][len(self.stages) - 1]

    @property
    def scene(self) -> InstancedScene[Tensor]:
        return self._fit.scene if isinstance(self._fit, JointFit) else InstancedScene(self.gaussians)

    def share(self, repeats: Sequence[Repeat], seed: int = 0) -> None:
        """Replaces the copies among `gaussians` by instances. With none, the course ends here."""
        before = self.stage_input = self.gaussians
        self._start_stage(len(self.stages) - 1, time=0.0)
        self.found = sum(len(repeat.copies) for repeat in repeats)
        if not repeats:
            return self._end()
        seen = seen_in(before, self.targets)
        shared = [
            TrainableTemplate.of(repeat, *merged(before, repeat, seen, seed), before.origin, self.tuning)
            for repeat in repeats
        ]
        if self.tuning.rendered:
            background = fixed_background(before, shared)
        elif self.tuning.background_share is None and self.steps - self.step < _LEAST_EPOCHS * len(self.targets.photos):
            background = whole_background(before, shared)
        else:
            background = lean_background(before, shared, self.targets.photos, seen, self.tuning.background_share)
        self._fit = self._joint_fit(background, shared)

    def advance(self) -> Comparison:
        first = self.step
        comparison = super().advance()
        for time, check in ((self.tuning.review, self._reviewed), (self.tuning.trial, self._tried)):
            if isinstance(self._fit, JointFit) and self._time_at(first) < time <= self._time_at(self.step):
                self._follow(check, self._fit)
        return comparison

    def outcome(self) -> Outcome:
        """The scene with the instances that fit, if as a whole it is then no worse. Otherwise the input."""
        if isinstance(self._fit, JointFit):
            fit = self._fit.copy()
            judge = self._judge(fit)
            while losses := self._drop_misfits(fit, judge, _INSTANCE_TOLERANCE):
                scene = fit.scene
                chosen_by_user = fit.merged and self.tuning.background_share is not None
                if losses.scene <= _SCENE_TOLERANCE or chosen_by_user:
                    on_photos = judge.on_photos(scene, fit.rows)
                    return Outcome(replace(scene, full_detail=False), self.found or 0, fit.rows, losses, on_photos)
                if fit.merged and losses.background > _SCENE_TOLERANCE:
                    fit = self._with_whole_background(fit)
                else:
                    worst = max(map(max, losses.instances))
                    dropped = [own.index(worst) if worst in own else None for own in losses.instances]
                    fit.make_plain(dropped)
        return Outcome(InstancedScene(self.stage_input), self.found or 0)

    def reschedule(self, steps: int) -> None:
        if self.found is None or self._fit is not None:
            super().reschedule(steps)

    def state_dict(self) -> dict[str, Any]:
        before = None if self.found is None else packed(self.stage_input)
        return super().state_dict() | {"found": self.found, "before": before}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Loads a state into a course that was made with the `gaussians` of that moment."""
        self.found = state["found"]
        if self.found is None:
            return super().load_state_dict(state)
        super().load_state_dict(state | {"fit": None})
        self._fit = None
        device = self.stage_input.means.device
        self.stage_input = unpacked(state["before"], device)
        if state["fit"] is not None:
            self._fit = JointFit.from_state(state["fit"], self.stage_input, self.targets, self.tuning)

    def _begin_next_stage(self) -> None:
        if self.found is None:
            return super()._begin_next_stage()
        self._start_stage(self._index + 1, time=1.0)  # Further steps, at the last rates.

    def _start_stage(self, index: int, time: float) -> None:
        self._index = index
        self._time = time
        self._since = self.step

    def _end(self) -> None:
        self._fit = None
        self._ends[self._index :] = [self.step]

    def _joint_fit(self, background: Background, shared: Sequence[TrainableTemplate]) -> JointFit:
        fit = JointFit(self.stage_input, background, shared, self.targets, self.tuning)
        fit.take_over()
        return fit

    def _with_whole_background(self, fit: JointFit) -> JointFit:
        return self._joint_fit(whole_background(self.stage_input, fit.shared), fit.shared)

    def _judge(self, fit: JointFit) -> Judge:
        return Judge(self.stage_input, fit.scene, fit.rows, self.targets.photos, self.tuning.rendered)

    def _follow(self, check: Callable[[JointFit], JointFit], fit: JointFit) -> None:
        """Rank 0 makes the check, and all ranks go on with the fit that it gives."""
        if not ranks.rank():
            fit = check(fit)
        state = ranks.from_first(fit.state_dict())
        self._fit = fit = (
            JointFit.from_state(state, self.stage_input, self.targets, self.tuning) if ranks.rank() else fit
        )
        if not fit.shared:
            self._end()

    def _reviewed(self, fit: JointFit) -> JointFit:
        """With more Gaussians for what has too few. What most of a template's copies lose is the template's fault."""
        losses = self._judge(fit).predicted(fit.scene, fit.rows)
        logger.debug(f"Decibels lost in new views, at the review: {losses}")
        if self.tuning.template_share is None:
            for each, own in zip(fit.shared, losses.instances, strict=True):
                doublings = (statistics.median(own) - _USUAL_AT_REVIEW) / _PER_DOUBLING
                each.growth = 2 ** float(np.clip(doublings, 0, _MOST_DOUBLINGS))
        too_lean = self.tuning.background_share is None and losses.background > _USUAL_AT_REVIEW
        return self._with_whole_background(fit) if fit.merged and too_lean else fit

    def _tried(self, fit: JointFit) -> JointFit:
        """Without the instances that the remaining steps would not mend."""
        self._drop_misfits(fit, self._judge(fit), _INSTANCE_TOLERANCE + _UNSETTLED)
        return fit

    def _drop_misfits(self, fit: JointFit, judge: Judge, tolerance: float) -> PsnrLosses | None:
        """Drops the instances that lose more than `tolerance`. Returns the losses of the others, if any are left.

        A misfit spoils its neighbours' pixels too. So each template drops only its worst, and all are judged again.
        """
        while fit.shared:
            losses = judge.predicted(fit.scene, fit.rows)
            logger.debug(f"Decibels lost in new views: {losses}")
            dropped = [int(np.argmax(own)) if max(own) > tolerance else None for own in losses.instances]
            if all(instance is None for instance in dropped):
                return losses
            fit.make_plain(dropped)
        return None


def instanced(
    gaussians: Gaussians[Tensor],
    repeats: Sequence[Repeat],
    targets: Targets,
    steps: int,
    tuning: FineTuneOptions = _DEFAULT,
) -> Outcome:
    """The splat with its repeats stored once, after `steps` steps on the photos."""
    course = InstancingCourse(gaussians, targets, [FINE_TUNE], steps, len(gaussians), tuning)
    course.share(repeats)
    course.run()
    return course.outcome()
