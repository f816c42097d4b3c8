"""What the training step does for an instanced scene: background, templates, offsets and poses together."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ns_instgs.templates.options import FineTuneOptions
from ns_instgs.templates.trainable import TrainableTemplate, planes_of
from ns_splat import ranks
from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import OFFSET_PLANES, InstancedScene
from ns_splat.scene.rendering import render
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training import batching, moments
from ns_splat.training.fit import Fit
from ns_splat.training.state import packed
from ns_splat.training.targets import Targets
from shared_cuda import Instances, Planes, Tally, bounding_radius

_DENSIFICATIONS = 20
_THINNING = 0.7  # Templates reach their final size after this share of them.
_FAINT = 0.5  # The opacity below which a template's Gaussian is penalised for overdraw.


class JointFit(Fit):
    """`gaussians` is the background around the instances. The rest of it is `fixed`: trained further, it would only
    fit these photos more closely, and other views less."""

    _EXPOSE_FROM = 0.0

    def __init__(
        self,
        around: Gaussians[Tensor],
        fixed: Gaussians[Tensor],
        shared: Sequence[TrainableTemplate],
        targets: Targets,
        tuning: FineTuneOptions,
    ) -> None:
        photos = {"shrinks": tuning.template.shrinks, "ssim_weight": tuning.template.ssim_weight}
        recipe = replace(tuning.background, bands_from=(), overdraw_weight=0.0, **photos)  # type: ignore[arg-type]
        super().__init__(around, targets, recipe, len(around))
        self.fixed, self.shared = fixed, list(shared)
        relaxation = tuning.relaxation * ranks.count()
        self.tuning = replace(tuning, template=batching.batched(tuning.template), relaxation=relaxation)
        self._drawn_fixed = [_as_instance(fixed)] if len(fixed) else []

    @property
    def scene(self) -> InstancedScene[Tensor]:
        templates = tuple(each.template(self.fixed.origin) for each in self.shared)
        return InstancedScene(together(self.fixed, self.gaussians), templates, full_detail=True)

    def copy(self) -> JointFit:
        """It shares what never changes."""
        unchanged = self.targets, self.fixed, self._drawn_fixed, self._consensus
        return copy.deepcopy(self, {id(each): each for each in unchanged})

    @torch.no_grad()
    def take_over(self, before: Gaussians[Tensor]) -> None:
        """Starts from the input's distances and exposures, which few steps would not find again."""
        self._distance = viewing_distance(before, [photo.camera for photo in self.targets.photos])
        for index in range(len(self.targets.photos)):
            target = self.targets.get(index, self.tuning.template.shrink(0))
            self._exposure.follow(index, render(before, target.camera), target)

    def _scene(self) -> InstancedScene[Tensor]:
        return self.scene

    def _instances(self, counted: bool) -> list[Instances]:
        weight = self.tuning.template.overdraw_weight
        tallies = [Tally(weight, _FAINT, each.statistics) if counted else None for each in self.shared]
        return self._drawn_fixed + [each.instances(tally) for each, tally in zip(self.shared, tallies, strict=True)]

    def _also_trained(self) -> list[Tensor]:
        return [values for each in self.shared for values in each.tensors.values()]

    def _statistics(self, time: float) -> list[Tensor]:
        return [each.statistics for each in self.shared]

    def _maintain(self, start: float, end: float) -> None:
        tuning, until = self.tuning, self.tuning.template.densify_until
        for each in self.shared:
            each.adam.betas = self._adam.betas
            each.step(tuning, start, self._distance)
        before, now = (int(_DENSIFICATIONS * time / until) for time in (start, end))
        if now > before and start < until:
            self.is_sound()
            for each in self.shared:
                each.straighten()
                each.densify(each.count_at(min(1.0, now / _DENSIFICATIONS / _THINNING), tuning), tuning.turnover)
            self.agree()

    def make_plain(self, before: Gaussians[Tensor], kept: Sequence[Sequence[bool]]) -> None:
        """Instances that are not `kept` get their Gaussians of `before` back, and so does one that is left alone."""
        rows: list[Tensor] = []
        for each, flags in zip(self.shared, kept, strict=True):
            staying = [index for index, flag in enumerate(flags) if flag] if sum(flags) > 1 else []
            rows += [own for index, own in enumerate(each.rows) if index not in staying]
            each.keep(staying)
        self.shared = [each for each in self.shared if each.rows]
        if not rows:
            return
        plain = before[torch.cat(rows)]
        self.gaussians = together(self.gaussians, plain)
        self._limits = torch.cat([self._limits, self._size_limits()[-len(plain) :]])
        moments.extend(self._adam, self.gaussians.parameters())

    def state_dict(self) -> dict[str, Any]:
        shared = [each.state_dict() for each in self.shared]
        return super().state_dict() | {"around": packed(self.gaussians), "fixed": packed(self.fixed), "shared": shared}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.shared = [TrainableTemplate.from_state(each, self.gaussians.means.device) for each in state["shared"]]


def _as_instance(gaussians: Gaussians[Tensor]) -> Instances:
    """So that they are drawn beside the plain Gaussians, and get no backward pass."""
    like = gaussians.means
    shapes, harmonics = planes_of(gaussians)
    offsets = Planes(like.new_zeros(1, OFFSET_PLANES, len(like), dtype=torch.int8), like.new_zeros(1, OFFSET_PLANES))
    return Instances(shapes, harmonics, offsets, torch.eye(3, 4).to(like)[None], bounding_radius(shapes, offsets))
