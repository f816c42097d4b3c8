"""A template and its instances while they are trained: in floats, with their optimiser."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import roma
import torch
from jaxtyping import Float
from torch import Tensor

from ns_instgs.finding import Repeat
from ns_instgs.templates.options import FineTuneOptions
from ns_splat.scene.gaussians import PARAMETERS, Gaussians
from ns_splat.scene.harmonics import DC
from ns_splat.scene.instanced import COLOUR, OPACITY, POSITION, Template, pose_rows
from ns_splat.scene.similarity import Similarity
from ns_splat.training import moments
from ns_splat.training.densify import densified, gradient_scores
from ns_splat.training.frozen import planes_of
from shared_cuda import Adam, Instances, Planes, Tally, bounding_radius

_OFFSETS = {"position": POSITION, "colour": COLOUR, "opacity": OPACITY}
_POSE = "pose"
# A template of fewer Gaussians saves little by being lean, and must serve its nearest copy. So it may have this many
# times the Gaussians of the largest.
_SMALL, _AMPLE = 3300, 1.9
_LEAN = 0.6  # The default size, as a share of the copies' mean.
_MAX_SIZE = 0.25  # A deviation, as a share of the object's radius.


@dataclass(eq=False)
class TrainableTemplate:
    tensors: dict[str, Tensor]
    """The template's parameters, its three kinds of offsets, and each instance's small change of pose."""
    poses: Float[Tensor, "m 3 4"]
    """Where the instances are without that change, relative to the scene's origin."""
    rows: list[Tensor]
    """The input's Gaussians that each instance stands for."""
    label: str
    radius: float
    first_count: int
    adam: Adam
    statistics: Float[Tensor, "n 3"]
    """For densification, as a `Tally` keeps them."""
    growth: float = 1.0
    """A factor on the final size."""

    @cached_property
    def scale(self) -> float:
        """Of the first instance, in the world's units for each of the template's."""
        return float(self.poses[0, 0, :3].norm())

    @staticmethod
    def of(
        repeat: Repeat,
        template: Gaussians[Tensor],
        offsets: Float[Tensor, "m 7 n"],
        origin: np.ndarray,
        tuning: FineTuneOptions,
    ) -> TrainableTemplate:
        poses = offsets.new_tensor(pose_rows([copy.world_from_template for copy in repeat.copies], origin))
        rows = [copy.rows.to(poses.device) for copy in repeat.copies]
        used = {
            name: offsets[:, planes] * (share > 0)
            for (name, planes), share in zip(_OFFSETS.items(), tuning.offsets, strict=True)
        }
        tensors = template.parameters() | {name: values.contiguous() for name, values in used.items()}
        tensors[_POSE] = offsets.new_zeros(len(poses), 7)
        lengths = template.means.norm(dim=1) + template.log_scales.amax(dim=1).exp()
        radius = float(np.quantile(lengths.cpu(), 0.95))
        statistics = torch.zeros_like(template.means)
        return TrainableTemplate(
            tensors, poses, rows, repeat.label, radius, len(template), Adam({}, betas=(0.9, 0.99)), statistics
        )

    @property
    def gaussians(self) -> Gaussians[Tensor]:
        """The template, in the very tensors that are trained."""
        arrays: dict[str, Any] = {name: self.tensors[name] for name in PARAMETERS}
        return Gaussians(**arrays)

    def instances(self, tally: Tally | None = None, tint: Float[Tensor, "3"] | None = None) -> Instances:
        """For the rasteriser, whose gradients reach `tensors`. The `tint` is added to every colour."""
        for tensor in self.tensors.values():
            tensor.requires_grad_()
        shapes, harmonics = planes_of(self.gaussians)
        offsets = Planes(self._offsets(tint))
        return Instances(shapes, harmonics, offsets, self._refined_poses(), bounding_radius(shapes, offsets), tally)

    @torch.no_grad()
    def step(self, tuning: FineTuneOptions, time: float, viewing_distance: float) -> None:
        """After a backward pass."""
        rates, self.adam.leading_rates = tuning.template.rates(time, viewing_distance)
        rates["means"] /= self.scale
        own = (rates["means"], self.adam.leading_rates["sh"], rates["logit_opacities"])
        offsets = {name: share * rate for name, share, rate in zip(_OFFSETS, tuning.offsets, own, strict=True)}
        self.adam.rates = rates | offsets | {_POSE: tuning.poses * rates["means"] / self.radius}
        self.adam.step(self.tensors)
        self.tensors[_POSE] -= self.tensors[_POSE].mean(dim=0)  # A change that all instances share is the template's.
        self.tensors["log_scales"].clamp_(max=np.log(_MAX_SIZE * self.radius))
        for name in ("position", "opacity"):
            self.tensors[name] *= 1 - tuning.relaxation * rates["log_scales"] / tuning.template.scale_rate

    def count_at(self, progress: float, tuning: FineTuneOptions) -> int:
        """On the way from the copies' mean size to the template's final one."""
        # Grown past half of all its copies, a template could hold several unlike objects, and would save little.
        grown = min(self.growth * _LEAN, len(self.rows) / 2) * self.first_count
        ample = max(self.first_count, min(_AMPLE * max(map(len, self.rows)), _SMALL))
        final = tuning.template_share * ample if tuning.template_share else max(_LEAN * ample, grown)
        return max(1, round(self.first_count + progress * (final - self.first_count)))

    @torch.no_grad()
    def densify(self, count: int, turnover: float) -> None:
        """Drops the Gaussians with the smallest gradients, and splits those with the largest, to `count`."""
        scores = gradient_scores(self.statistics)
        worth = scores * self.tensors["log_scales"].topk(2, dim=1).values.mean(dim=1).exp()
        dropped = torch.zeros_like(scores, dtype=torch.bool)
        surplus = max(0, len(scores) - count) + int(turnover * min(count, len(scores)))
        dropped[worth.topk(surplus, largest=False).indices] = True
        gaussians, rows, halves = densified(self.gaussians, scores, dropped, count)
        moments.select(self.adam, PARAMETERS, rows, halves)
        self._select(_OFFSETS, 2, rows, halves)
        self.tensors |= gaussians.parameters()
        self.statistics = torch.zeros_like(gaussians.means)

    @torch.no_grad()
    def straighten(self) -> None:
        """Moves into the poses that part of the position offsets which a similarity explains."""
        points, shifts = self.tensors["means"] / self.radius, self.tensors["position"]
        axes = torch.eye(3, device=points.device)[:, None].expand(3, len(points), 3)
        motions = torch.cat([torch.linalg.cross(axes, points[None]), axes, points[None]]).mT.flatten(1)
        normal = motions @ motions.T + 1e-3 * len(points) * torch.eye(7, device=points.device)
        changes = torch.linalg.solve(normal, motions @ (shifts - shifts.mean(dim=0)).flatten(1).T).T
        shifts -= (changes @ motions).view_as(shifts)
        self.tensors[_POSE] += changes / self.radius

    @torch.no_grad()
    def keep(self, instances: Sequence[int]) -> None:
        # The changes of pose have a mean of zero. Centring those that are left again would move every instance.
        self.poses = self._refined_poses()
        self.tensors[_POSE] = torch.zeros_like(self.tensors[_POSE])
        places = torch.tensor(instances, dtype=torch.int64, device=self.poses.device)
        self._select([*_OFFSETS, _POSE], 0, places)
        vars(self).pop("scale", None)
        self.poses, self.rows = self.poses[places], [self.rows[index] for index in instances]

    @torch.no_grad()
    def template(self, origin: np.ndarray) -> Template:
        """Rounded, as it is rendered and saved."""
        rows = self._refined_poses().double().numpy(force=True)
        rows[:, :, 3] += origin
        placements = [Similarity.from_matrix(matrix) for matrix in rows]
        return Template.of(self.gaussians, placements, self._offsets().numpy(force=True), self.label)

    def state_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("poses", "rows", "label", "radius", "first_count", "growth")},
            "tensors": {name: tensor.detach() for name, tensor in self.tensors.items()},
            "adam": {"steps": self.adam.steps, "moments": self.adam.moments},
            "demand": self.statistics,
        }

    @staticmethod
    def from_state(state: dict[str, Any], device: torch.device) -> TrainableTemplate:
        adam = Adam({}, betas=(0.9, 0.99))
        moments.restore(adam, state["adam"]["steps"], state["adam"]["moments"], device)
        tensors = {name: tensor.to(device) for name, tensor in state["tensors"].items()}
        rows = [rows.to(device) for rows in state["rows"]]
        label, radius, first_count = (state[name] for name in ("label", "radius", "first_count"))
        poses = state["poses"].to(device)
        statistics = state["demand"].to(device)
        growth = state.get("growth", 1.0)  # Checkpoints up to 0.5.0 lack it.
        return TrainableTemplate(tensors, poses, rows, label, radius, first_count, adam, statistics, growth)

    def _offsets(self, tint: Float[Tensor, "3"] | None = None) -> Float[Tensor, "m 7 n"]:
        planes = {name: self.tensors[name] for name in _OFFSETS}
        if tint is not None:
            planes["colour"] = planes["colour"] + tint[:, None] / DC
        return torch.cat(list(planes.values()), dim=1)

    def _refined_poses(self) -> Float[Tensor, "m 3 4"]:
        """A turn, a shift and a change of scale in the template's frame, in units that move its rim equally far."""
        turn, shift, zoom = self.tensors[_POSE].split([3, 3, 1], dim=1)
        xyzw = torch.nn.functional.normalize(torch.nn.functional.pad(turn, (0, 1), value=2.0), dim=1)
        change = torch.cat([roma.unitquat_to_rotmat(xyzw) * zoom.exp()[..., None], self.radius * shift[..., None]], 2)
        return self.poses[:, :, :3] @ change + torch.nn.functional.pad(self.poses[:, :, 3:], (3, 0))

    def _select(self, names: Collection[str], axis: int, indices: Tensor, split: Tensor | None = None) -> None:
        self.tensors |= {name: self.tensors[name].detach().index_select(axis, indices) for name in names}
        moments.select(self.adam, names, indices, split, axis)
