"""A scene whose repeated objects are stored once, in the compact form in which it is rendered and saved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene import harmonics
from ns_splat.scene.blocks import allocate, assign
from ns_splat.scene.gaussians import Array, Gaussians
from ns_splat.scene.similarity import Similarity

if TYPE_CHECKING:
    import torch

    import shared_cuda

SHAPE_PLANES = 11
OFFSET_PLANES = 7
POSITION, COLOUR, OPACITY = slice(0, 3), slice(3, 6), slice(6, 7)
"""The planes of an instance's offsets: added to the means, the constant harmonics and the logit_opacities."""
_POSE_BYTES = 48


@dataclass(frozen=True, eq=False)
class Rounded:
    """Rows of integers, each of which stands for itself times its row's step."""

    values: NDArray[np.signedinteger]
    steps: NDArray[np.float32]

    @staticmethod
    def of(rows: np.ndarray, kind: type[np.signedinteger]) -> Rounded:
        steps = (np.abs(rows).max(axis=-1) / np.iinfo(kind).max).astype(np.float32)
        return Rounded(np.rint(rows / np.maximum(steps, 1e-36)[..., None]).astype(kind, order="C"), steps.copy("C"))

    def __getitem__(self, rows: Any) -> Rounded:
        return Rounded(self.values[rows], self.steps[rows])

    def decoded(self) -> NDArray[np.float32]:
        return self.values * self.steps[..., None]


@dataclass(frozen=True, eq=False)
class Template:
    """An object of n Gaussians in a frame that is centred on it, and its m instances."""

    shapes: Rounded
    """(11, n) int16: the means, log_scales, wxyz and logit_opacities."""
    harmonics: Rounded
    """(3, k, n) int8: the spherical harmonics of each colour channel."""
    offsets: Rounded
    """(m, 7, n) int8, in the template's frame."""
    placements: tuple[Similarity, ...]
    """Each instance's `world_from_template`."""
    label: str = ""

    @staticmethod
    def of(
        gaussians: Gaussians[Any], placements: Sequence[Similarity], offsets: np.ndarray | None = None, label: str = ""
    ) -> Template:
        """Rounds Gaussians that lie in the template's frame. Their instances have no offsets by default."""
        own = gaussians.numpy().with_origin(np.zeros(3))
        wxyz = own.wxyz / np.linalg.norm(own.wxyz, axis=1, keepdims=True)
        shapes = np.column_stack([own.means, own.log_scales, wxyz, own.logit_opacities]).T
        colours = Rounded.of(own.sh.transpose(1, 2, 0), np.int8)
        offsets = np.zeros((len(placements), OFFSET_PLANES, len(own)), np.float32) + (0 if offsets is None else offsets)
        offsets[:, COLOUR] += own.sh[:, :, 0].T - colours[:, 0].decoded()  # So the base colour is rounded only once.
        return Template(Rounded.of(shapes, np.int16), colours, Rounded.of(offsets, np.int8), tuple(placements), label)

    def __len__(self) -> int:
        return self.shapes.values.shape[1]

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.harmonics.values.shape[1]) - 1

    @property
    def nbytes(self) -> int:
        """The bytes that the template and its instances take, without levels of detail."""
        arrays = (self.shapes, self.harmonics, self.offsets)
        return sum(each.values.nbytes + each.steps.nbytes for each in arrays) + _POSE_BYTES * len(self.placements)

    def gaussians(self, instance: int | None = None) -> Gaussians[np.ndarray]:
        """The Gaussians in the template's frame, with the offsets of `instance` if one is given."""
        rows = self.shapes.decoded().T
        sh = self.harmonics.decoded().transpose(2, 0, 1)
        own = Gaussians(rows[:, :3], rows[:, 3:6], rows[:, 6:10], rows[:, 10], sh).map(np.ascontiguousarray)
        if instance is not None:
            offsets = self.offsets[instance].decoded()
            own.means[...] += offsets[POSITION].T
            own.sh[:, :, 0] += offsets[COLOUR].T
            own.logit_opacities[...] += offsets[OPACITY][0]
        return own

    @cached_property
    def matrices(self) -> NDArray[np.float64]:
        """(m, 4, 4): the placements."""
        return np.stack([placement.matrix for placement in self.placements])

    def planes(self, device: torch.device | str) -> tuple[shared_cuda.Planes, shared_cuda.Planes, shared_cuda.Planes]:
        """The shapes, harmonics and offsets as the kernels take them. On the CPU they share their memory."""
        import torch

        from shared_cuda import Planes

        shapes, colours, offsets = (
            Planes(torch.as_tensor(each.values, device=device), torch.as_tensor(each.steps, device=device))
            for each in (self.shapes, self.harmonics, self.offsets)
        )
        return shapes, colours, offsets

    def with_instances(self, instances: Sequence[int]) -> Template:
        """The template with only these instances, which may repeat."""
        placements = tuple(self.placements[index] for index in instances)
        return replace(self, offsets=self.offsets[list(instances)], placements=placements)


@dataclass(frozen=True, eq=False)
class InstancedScene(Generic[Array]):
    background: Gaussians[Array]
    """All that is not repeated. Its origin and its mode are the scene's."""
    templates: tuple[Template, ...] = ()
    full_detail: bool = False
    """Whether every Gaussian of an instance in view is drawn, with no levels of detail. Those take a moment to make."""

    def __len__(self) -> int:
        """The Gaussians of the expanded scene."""
        return len(self.background) + sum(len(template) * len(template.placements) for template in self.templates)

    @property
    def nbytes(self) -> int:
        plain = sum(array.nbytes for array in self.background.parameters().values())
        return plain + sum(template.nbytes for template in self.templates)

    def to(self, device: torch.device | str) -> InstancedScene[torch.Tensor]:
        return InstancedScene(self.background.to(device), self.templates, self.full_detail)

    def numpy(self) -> InstancedScene[np.ndarray]:
        return InstancedScene(self.background.numpy(), self.templates, self.full_detail)

    def expanded(self, max_sh_degree: int = harmonics.MAX_DEGREE) -> Gaussians[Array]:
        """The scene as a plain splat: the background, and then each instance of each template."""
        background = self.background
        if not self.templates:
            return background.with_sh_degree(min(background.sh_degree, max_sh_degree))
        degrees = [background.sh_degree, *(template.sh_degree for template in self.templates)]
        degree = min(max(degrees), max_sh_degree)
        whole = replace(allocate(len(self), degree), origin=background.origin, antialiased=background.antialiased)
        assign(whole[: len(background)], background.numpy().with_sh_degree(degree))
        rest = whole[len(background) :]
        for template in self.templates:
            for index, placement in enumerate(template.placements):
                placed = template.gaussians(index).with_sh_degree(degree).transformed(placement)
                assign(rest[: len(template)], placed.with_origin(background.origin))
                rest = rest[len(template) :]
        return whole if isinstance(background.means, np.ndarray) else whole.to(background.means.device)

    @cached_property
    def instances(self) -> list[shared_cuda.Instances]:
        """The templates in full detail, as the kernels take them beside the background."""
        import torch

        from shared_cuda import Instances, bounding_radius

        device = self.background.means.device
        found = []
        for template in self.templates:
            shapes, colours, offsets = template.planes(device)
            poses = torch.as_tensor(pose_rows(template.placements, self.background.origin), device=device)
            found.append(Instances(shapes, colours, offsets, poses, bounding_radius(shapes, offsets)))
        return found


def pose_rows(placements: Sequence[Similarity], origin: NDArray[np.float64]) -> NDArray[np.float32]:
    """The (m, 3, 4) matrices, relative to `origin`, which is taken out before float32 can lose anything."""
    rows = np.stack([placement.matrix[:3] for placement in placements])
    rows[:, :, 3] -= origin
    return rows.astype(np.float32)
