"""What the training step does for an instanced scene: background, templates, offsets and poses together."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from ns_instgs.templates.background import Background
from ns_instgs.templates.options import FineTuneOptions
from ns_instgs.templates.outlines import Outlines
from ns_instgs.templates.stains import harmonics_without_stains
from ns_instgs.templates.trainable import TrainableTemplate
from ns_splat import ranks
from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.rendering import render
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training import batching, moments
from ns_splat.training.fit import Fit
from ns_splat.training.frozen import as_instance
from ns_splat.training.priors import in_sky
from ns_splat.training.state import packed, unpacked
from ns_splat.training.targets import Target, Targets
from shared_cuda import Adam, Comparison, Instances, Parameters, Tally

_OF_PHOTOS = ("shrinks", "ssim_weight", "squared_weight")  # The background follows the templates in these.
_DENSIFICATIONS = 20
_THINNING = 0.7  # Templates reach their final size after this share of them.
_CLEANINGS = 0.2, 0.5, 0.8  # The times at which the background loses its stains. Templates learn to do without them.
_FAINT = 0.5  # The opacity below which a template's Gaussian is penalised for overdraw.


class JointFit(Fit):
    """`gaussians` is the trained part of the background. The rest of it is `fixed`."""

    _EXPOSE_FROM = 0.0

    def __init__(
        self,
        before: Gaussians[Tensor],
        background: Background,
        shared: Sequence[TrainableTemplate],
        targets: Targets,
        tuning: FineTuneOptions,
    ) -> None:
        """`before` is the plain splat that the others were taken from."""
        photos: dict[str, Any] = {name: getattr(tuning.template, name) for name in _OF_PHOTOS}
        recipe = replace(tuning.lean_background if background.merged else tuning.background, bands_from=(), **photos)
        super().__init__(background.trained, targets, recipe, len(background.trained))
        self._before = before
        self.fixed = background.fixed
        self.merged = background.merged
        self.shared = list(shared)
        relaxation = tuning.relaxation * ranks.count()
        self.tuning = replace(tuning, template=batching.batched(tuning.template), relaxation=relaxation)
        self._sky_hidden = False
        self._tint: Tensor | None = None

    @property
    def scene(self) -> InstancedScene[Tensor]:
        templates = tuple(each.template(self.fixed.origin) for each in self.shared)
        return InstancedScene(together(self.fixed, self.gaussians), templates, full_detail=True)

    @property
    def rows(self) -> list[list[Tensor]]:
        """The input's Gaussians that each instance of each template stands for."""
        return [each.rows for each in self.shared]

    def copy(self) -> JointFit:
        """It shares what never changes."""
        unchanged = self.targets, self._before, self.fixed, self._consensus, self._drawn_fixed, self._outlines
        return copy.deepcopy(self, {id(each): each for each in unchanged})

    @torch.no_grad()
    def take_over(self) -> None:
        """Starts from the input's distances and exposures, which few steps would not find again."""
        self._distance = viewing_distance(self._before, [photo.camera for photo in self.targets.photos])
        for index in range(len(self.targets.photos)):
            target = self.targets.get(index, self.tuning.template.shrink(0))
            self._exposure.follow(index, render(self._before, target.camera), target)

    @cached_property
    def _outlines(self) -> Outlines:
        return Outlines(self._before, [copy for own in self.rows for copy in own], self.targets)

    @cached_property
    def _fixed_sky(self) -> Bool[Tensor, " n"]:
        return in_sky(self.fixed, self._cameras, self._distance)

    @cached_property
    def _drawn_fixed(self) -> tuple[list[Instances], list[Instances]]:
        """The fixed Gaussians before the sky, and those in it."""
        near, sky = (self.fixed[rows] for rows in (~self._fixed_sky, self._fixed_sky))
        return [as_instance(near)] if len(near) else [], [as_instance(sky)] if len(sky) else []

    @contextmanager
    def _without_sky(self) -> Iterator[None]:
        self._sky_hidden = True
        try:
            with super()._without_sky():
                yield
        finally:
            self._sky_hidden = False

    def _scene(self) -> InstancedScene[Tensor]:
        fixed = self.fixed[~self._fixed_sky] if self._sky_hidden else self.fixed
        return replace(self.scene, background=together(fixed, self.gaussians))

    def _instances(self, counted: bool) -> list[Instances]:
        weight = self.tuning.template.overdraw_weight
        tallies = [Tally(weight, _FAINT, each.statistics) if counted else None for each in self.shared]
        near, sky = self._drawn_fixed
        fixed = near if self._sky_hidden else near + sky
        tint = self._tint if counted else None
        return fixed + [each.instances(tally, tint) for each, tally in zip(self.shared, tallies, strict=True)]

    def _learn_photo(self, step: int, time: float, parameters: Parameters, optimiser: Adam | None) -> Comparison:
        self._tint = self._outlines.tint(step)
        return super()._learn_photo(step, time, parameters, optimiser)

    def _as_photographed(self, image: Float[Tensor, "h w 3"], index: int, target: Target) -> Float[Tensor, "h w 3"]:
        if self._tint is None:
            return image
        exposed = self._tint * self._exposure.log_gains[index].exp()
        return self._outlines.without_tint(image, exposed, index, target.camera)

    def _also_trained(self) -> list[Tensor]:
        return [values for each in self.shared for values in each.tensors.values()]

    def _statistics(self, time: float) -> list[Tensor]:
        return super()._statistics(time) + [each.statistics for each in self.shared]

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
        if len(self.gaussians) and any(start < time <= end for time in _CLEANINGS):
            self.gaussians.sh.copy_(harmonics_without_stains(self.scene, self.targets.photos)[len(self.fixed) :])
            self.agree()
        super()._maintain(start, end)

    def make_plain(self, dropped: Sequence[int | None]) -> None:
        """The `dropped` instance of each template gets its Gaussians of the input back, as does one left alone."""
        rows: list[Tensor] = []
        for each, instance in zip(self.shared, dropped, strict=True):
            staying = [index for index in range(len(each.rows)) if index != instance]
            staying = staying if len(staying) > 1 else []
            rows += [own for index, own in enumerate(each.rows) if index not in staying]
            each.keep(staying)
        self.shared = [each for each in self.shared if each.rows]
        if not rows:
            return
        vars(self).pop("_outlines", None)
        plain = self._before[torch.cat(rows)]
        self.gaussians = together(self.gaussians, plain)
        self._limits = torch.cat([self._limits, self._size_limits()[-len(plain) :]])
        moments.extend(self._adam, self.gaussians.parameters())

    def state_dict(self) -> dict[str, Any]:
        shared = [each.state_dict() for each in self.shared]
        background = {"around": packed(self.gaussians), "fixed": packed(self.fixed), "merged": self.merged}
        return super().state_dict() | background | {"shared": shared, "budget": self._growth.budget}

    @staticmethod
    def from_state(
        state: dict[str, Any], before: Gaussians[Tensor], targets: Targets, tuning: FineTuneOptions
    ) -> JointFit:
        trained, fixed = (unpacked(state[name], targets.device) for name in ("around", "fixed"))
        fit = JointFit(before, Background(trained, fixed, state.get("merged", False)), [], targets, tuning)
        fit.load_state_dict(state)
        return fit

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._growth.budget = state.get("budget", self._growth.budget)  # Checkpoints up to 0.5.0 lack it and `merged`.
        self.shared = [TrainableTemplate.from_state(each, self.gaussians.means.device) for each in state["shared"]]
