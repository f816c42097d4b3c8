"""The training step of an instanced scene: background, templates, offsets and poses together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ns_instgs.sharing import Shared, planes_of
from ns_instgs.tuning import Tuning
from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import OFFSET_PLANES, InstancedScene
from ns_splat.scene.rendering import parameters_of, render, view_of
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training import exposure
from ns_splat.training.fit import Fit
from ns_splat.training.state import packed
from ns_splat.training.targets import Targets
from shared_cuda import Comparison, Instances, Planes, Tally, bounding_radius, compare, rasterise

_DENSIFICATIONS = 20
_THINNING = 0.7  # Templates reach their final size after this share of them.
_FAINT = 0.5  # The opacity below which a template's Gaussian pays for overdraw.


class JointFit(Fit):
    """`gaussians` is the background around the instances. The rest of it is `fixed`: trained further, it would only
    fit these photos more closely, and other views less."""

    def __init__(
        self,
        around: Gaussians[Tensor],
        fixed: Gaussians[Tensor],
        shared: Sequence[Shared],
        targets: Targets,
        tuning: Tuning,
    ) -> None:
        super().__init__(around, targets, tuning.background, len(around))
        self.fixed, self.shared, self.tuning = fixed, list(shared), tuning
        self._drawn_fixed = [_as_instance(fixed)] if len(fixed) else []

    @property
    def scene(self) -> InstancedScene[Tensor]:
        templates = tuple(each.template(self.fixed.origin) for each in self.shared)
        return InstancedScene(together(self.fixed, self.gaussians), templates)

    @torch.no_grad()
    def take_over(self, before: Gaussians[Tensor]) -> None:
        """Starts from the input's distances and exposures, which few steps would not find again."""
        self._distance = viewing_distance(before, [photo.camera for photo in self.targets.photos])
        for index in range(len(self.targets.photos)):
            target = self.targets.get(index, self.tuning.template.shrink(0))
            exposure.follow(self._log_gains, index, render(before, target.camera), target)

    def step(self, step: int, start: float, end: float) -> Comparison:
        tuning, recipe = self.tuning, self.tuning.template
        self._adam.rates, self._adam.leading_rates = self.recipe.rates(start, self._distance)
        index = self.targets.index_at(step)
        target, backdrop = self.targets.get(index, recipe.shrink(start)), self.targets.background_at(step, index)
        trained = [each.instances(Tally(recipe.overdraw_price, _FAINT, each.demand)) for each in self.shared]
        rendering = rasterise(
            parameters_of(self.gaussians),
            view_of(self.gaussians, target.camera),
            instances=self._drawn_fixed + trained,
            background=backdrop,
            gain=self._log_gains[index].exp(),
            optimiser=self._adam,
        )
        comparison = compare(rendering.image, target.over(backdrop), target.mask, recipe.ssim_weight, True)
        rendering.image.backward(comparison.gradient)

        before, now = (int(_DENSIFICATIONS * time / recipe.densify_until) for time in (start, end))
        with torch.no_grad():
            self.gaussians.log_scales.clamp_(max=self._limits)
            exposure.follow(self._log_gains, index, rendering, target)
            for each in self.shared:
                each.step(tuning, start, self._distance)
                if now > before and start < recipe.densify_until:
                    each.straighten()
                    each.densify(each.count_at(min(1.0, now / _DENSIFICATIONS / _THINNING), tuning), tuning.turnover)
        return comparison

    def make_plain(self, before: Gaussians[Tensor], kept: Sequence[Sequence[bool]]) -> None:
        """Instances that are not `kept` get their Gaussians of `before` back, and so does one that is left alone."""
        rows: list[Tensor] = []
        for each, flags in zip(self.shared, kept, strict=True):
            staying = [index for index, flag in enumerate(flags) if flag] if sum(flags) > 1 else []
            rows += [copy for index, copy in enumerate(each.rows) if index not in staying]
            each.keep(staying)
        self.shared = [each for each in self.shared if each.rows]
        if not rows:
            return
        plain = before[torch.cat(rows)]
        self.gaussians = together(self.gaussians, plain)
        self._limits = torch.cat([self._limits, self._size_limits()[-len(plain) :]])
        for name, moments in self._adam.moments.items():
            mean, square = (torch.cat([each, each.new_zeros(len(plain), *each.shape[1:])]) for each in moments)
            self._adam.moments[name] = mean, square

    def state_dict(self) -> dict[str, Any]:
        shared = [each.state_dict() for each in self.shared]
        return super().state_dict() | {"around": packed(self.gaussians), "fixed": packed(self.fixed), "shared": shared}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.shared = [Shared.from_state(each, self.gaussians.means.device) for each in state["shared"]]


def _as_instance(gaussians: Gaussians[Tensor]) -> Instances:
    """So that they are drawn beside the plain Gaussians, and get no backward pass."""
    like = gaussians.means
    shapes, harmonics = planes_of(gaussians)
    offsets = Planes(like.new_zeros(1, OFFSET_PLANES, len(like), dtype=torch.int8), like.new_zeros(1, OFFSET_PLANES))
    return Instances(shapes, harmonics, offsets, torch.eye(3, 4).to(like)[None], bounding_radius(shapes, offsets))
