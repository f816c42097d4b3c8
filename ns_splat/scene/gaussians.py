"""The one type for a set of Gaussians."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene import harmonics
from ns_splat.scene.similarity import Similarity

if TYPE_CHECKING:
    import torch

Array = TypeVar("Array", np.ndarray, "torch.Tensor")

PARAMETERS = ("means", "log_scales", "wxyz", "logit_opacities", "sh")


@dataclass(frozen=True, eq=False)
class Gaussians(Generic[Array]):
    """Float32 parameters as splat files store them, before any activation.

    Files give NumPy arrays, so that tools which only read and write start without torch. `to` gives tensors.
    """

    means: Array
    """(n, 3), relative to `origin`."""
    log_scales: Array
    """(n, 3), natural logarithms of the standard deviations."""
    wxyz: Array
    """(n, 4), quaternions of any non-zero length."""
    logit_opacities: Array
    """(n,)"""
    sh: Array
    """(n, 3, k): per colour channel, 1, 4, 9 or 16 coefficients, the constant one first."""
    origin: NDArray[np.float64] = field(default_factory=lambda: np.zeros(3))
    """Where the means' zero lies in the world. Non-zero only where float32 cannot hold the world's coordinates."""
    antialiased: bool = False
    """Whether they were trained, and must be rendered, with Mip-Splatting's opacity compensation."""

    def __post_init__(self) -> None:
        n = len(self.means)
        shapes = [tuple(array.shape) for array in self.parameters().values()]
        allowed = [(n, 3, harmonics.coefficient_count(degree)) for degree in range(harmonics.MAX_DEGREE + 1)]
        if shapes[:4] != [(n, 3), (n, 3), (n, 4), (n,)] or shapes[4] not in allowed:
            raise ValueError(f"shapes that do not describe Gaussians: {dict(zip(PARAMETERS, shapes, strict=True))}")

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, rows: Any) -> Gaussians[Array]:
        """The Gaussians picked by a mask, a slice or indices."""
        return self.map(lambda array: array[rows])

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.sh.shape[2]) - 1

    def parameters(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in PARAMETERS}

    def map(self, function: Callable[[Array], Any]) -> Gaussians[Any]:
        """With `function` applied to each parameter array."""
        changed: dict[str, Any] = {name: function(array) for name, array in self.parameters().items()}
        return replace(self, **changed)

    def to(self, device: torch.device | str) -> Gaussians[torch.Tensor]:
        """As contiguous tensors. Memory is shared where it can be."""
        import torch

        return self.map(lambda array: torch.as_tensor(array, device=device).contiguous())

    def numpy(self) -> Gaussians[np.ndarray]:
        """As NumPy arrays. Memory is shared where it can be."""
        return self.map(lambda array: array if isinstance(array, np.ndarray) else array.numpy(force=True))

    def with_sh_degree(self, degree: int) -> Gaussians[Array]:
        """With higher bands cut off, or added as zeros."""
        if degree == self.sh_degree:
            return self
        shape = (len(self), 3, harmonics.coefficient_count(degree))
        sh: Any = np.zeros(shape, np.float32) if isinstance(self.sh, np.ndarray) else self.sh.new_zeros(shape)
        kept = min(shape[2], self.sh.shape[2])
        sh[:, :, :kept] = self.sh[:, :, :kept]
        return replace(self, sh=sh)

    def painted(self, colours: Array) -> Gaussians[Array]:
        """In these colours (n, 3), from 0 to 1, from every side."""
        return replace(self, sh=harmonics.dc(colours)[:, :, None])

    def with_origin(self, origin: NDArray[np.float64]) -> Gaussians[Array]:
        """The same Gaussians in the world, with means relative to another origin."""
        if np.array_equal(origin, self.origin):
            return self
        return replace(self, means=self._like(self._float64_means() + (self.origin - origin)), origin=origin)

    def transformed(self, target_from_source: Similarity) -> Gaussians[Array]:
        """Moved, turned and scaled. View-dependent colour turns with them."""
        from scipy.spatial.transform import Rotation

        turn = turning(*np.roll(Rotation.from_matrix(target_from_source.rotation).as_quat(), 1))
        turn_sh = harmonics.rotation_matrix(target_from_source.rotation, self.sh_degree)
        world_means = target_from_source.apply(self._float64_means() + self.origin)
        origin = origin_for(world_means)
        return replace(
            self,
            means=self._like(world_means - origin),
            log_scales=self.log_scales + math.log(target_from_source.scale),
            wxyz=self.wxyz @ self._like(turn.T),
            sh=(self.sh.reshape(-1, len(turn_sh)) @ self._like(turn_sh.T)).reshape(self.sh.shape),
            origin=origin,
        )

    def _float64_means(self) -> NDArray[np.float64]:
        return self.numpy().means.astype(np.float64)

    def _like(self, values: NDArray[np.float64]) -> Any:
        return values.astype(np.float32) if isinstance(self.means, np.ndarray) else self.means.new_tensor(values)


def turning(w: float, x: float, y: float, z: float) -> np.ndarray:
    """The matrix that multiplies `wxyz` columns by this quaternion from the left."""
    return np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])


def origin_for(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Zero, unless the points lie so far out that float32 would lose their detail: then a round place among them.

    At 100 radii from zero, float32 still resolves 1/80,000 of a radius.
    """
    if len(points) == 0:
        return np.zeros(3)
    sample = points[:: max(1, len(points) // 100_000)]
    centre = np.median(sample, axis=0)
    radius = float(np.median(np.linalg.norm(sample - centre, axis=1)))
    if radius == 0 or np.abs(centre).max() <= 100 * radius:
        return np.zeros(3)
    return np.round(centre, -math.floor(math.log10(radius)))
