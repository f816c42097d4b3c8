"""The training of the method, given the repeats: merge their copies, fine-tune all together, and keep what fits."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool
from scipy.spatial import KDTree
from torch import Tensor

from ns_instgs.finding import Repeat
from ns_instgs.templates.joint_fit import JointFit
from ns_instgs.templates.merging import merged, seen_in
from ns_instgs.templates.options import FineTuneOptions
from ns_instgs.templates.trainable import TrainableTemplate
from ns_instgs.templates.validation import PsnrLosses, psnr_losses
from ns_splat import ranks
from ns_splat.scene.extent import sample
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
_AROUND = 0.3  # The background within this many of an object's radii is trained with it.
# A plain splat fits part of each training photo's noise, and a shared template cannot. So some loss is allowed.
_INSTANCE_TOLERANCE = 2.0  # dB, on an instance's own pixels.
_SCENE_TOLERANCE = 0.75  # dB, on whole photos.
_UNSETTLED = 1.5  # The dB that an instance may still gain after its first check.


@dataclass(frozen=True, eq=False)
class Outcome:
    scene: InstancedScene[Tensor]
    """With no templates, its background is the input as it was."""
    found: int = 0
    """The number of copies that were found, including those that stayed plain."""
    replaced: Sequence[Sequence[Tensor]] = ()
    """The input's rows that each instance of each template stands for."""
    losses: PsnrLosses | None = None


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
        shared = []
        plain = torch.ones_like(seen, dtype=torch.bool)
        for repeat in repeats:
            template, offsets = merged(before, repeat, seen, seed)
            shared.append(TrainableTemplate.of(repeat, template, offsets, before.origin, self.tuning))
            plain[torch.cat(shared[-1].rows)] = False
        around = torch.zeros_like(plain) if self.tuning.rendered else _around(before, shared)
        self._fit = JointFit(before[plain & around], before[plain & ~around], shared, self.targets, self.tuning)
        self._fit.take_over(before)

    def advance(self) -> Comparison:
        first = self.step
        comparison = super().advance()
        fit = self._fit
        if isinstance(fit, JointFit) and self._time_at(first) < self.tuning.trial <= self._time_at(self.step):
            losses = ranks.from_first(None if ranks.rank() else self._losses(fit))
            self._keep_within(fit, losses, _INSTANCE_TOLERANCE + _UNSETTLED)
            fit.agree()
            if not fit.shared:
                self._end()
        return comparison

    def outcome(self) -> Outcome:
        """The scene with the instances that fit, if as a whole it is then no worse. Otherwise the input."""
        if isinstance(self._fit, JointFit):
            fit = self._fit.copy()
            while fit.shared:
                losses = self._losses(fit)
                own = np.concatenate(losses.instances)
                if own.max() > _INSTANCE_TOLERANCE:
                    self._keep_within(fit, losses, _INSTANCE_TOLERANCE)
                elif losses.scene <= _SCENE_TOLERANCE:
                    return Outcome(
                        replace(fit.scene, full_detail=False),
                        self.found or 0,
                        [each.rows for each in fit.shared],
                        losses,
                    )
                else:  # Only the whole is too poor, so the worse half goes.
                    self._keep_within(fit, losses, np.nextafter(np.median(own), -np.inf))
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
            around, fixed = (unpacked(state["fit"][name], device) for name in ("around", "fixed"))
            self._fit = JointFit(around, fixed, [], self.targets, self.tuning)
            self._fit.load_state_dict(state["fit"])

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

    def _losses(self, fit: JointFit) -> PsnrLosses:
        rows = [each.rows for each in fit.shared]
        losses = psnr_losses(self.stage_input, fit.scene, rows, self.targets.photos, self.tuning.rendered)
        logger.debug(f"Decibels lost: {losses}")
        return losses

    def _keep_within(self, fit: JointFit, losses: PsnrLosses, tolerance: float) -> None:
        fit.make_plain(self.stage_input, [[loss <= tolerance for loss in own] for own in losses.instances])


def _around(gaussians: Gaussians[Tensor], shared: Sequence[TrainableTemplate]) -> Bool[Tensor, " n"]:
    """The Gaussians close to a copy: what it left behind, and what it stands on."""
    means = gaussians.means.numpy(force=True)
    close = np.zeros(len(gaussians), bool)
    for each in shared:
        members = np.concatenate([sample(means[rows.numpy(force=True)]) for rows in each.rows])
        reach = _AROUND * each.radius * float(each.poses[0, 0, :3].norm())
        close |= np.isfinite(KDTree(members).query(means, distance_upper_bound=reach)[0])
    return torch.from_numpy(close).to(gaussians.means.device)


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
