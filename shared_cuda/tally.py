"""The overdraw regulariser and the densification statistics, in one pass over the footprints' gradient."""

from __future__ import annotations

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from shared_cuda.backends import call, dense
from shared_cuda.projection import View


@dataclass(frozen=True, eq=False)
class Tally:
    """Hand it to `rasterise`. It acts in the backward pass."""

    overdraw_weight: float = 0.0
    """The loss gains this times the share of the picture that each faint Gaussian covers."""
    faint: float = 1.0
    """The opacity below which a Gaussian counts as faint."""
    statistics: Float[Tensor, "n 3"] | None = None
    """For densification, updated in place. Each Gaussian has the sum over views of the absolute gradient of its
    position (AbsGS), the number of views that gave it a gradient, and the number of views since the last one did."""

    @property
    def _idle(self) -> bool:
        return not self.overdraw_weight and self.statistics is None

    def attach(self, footprints: Float[Tensor, "n 8"], view: View, copies: int = 1) -> None:
        """With `copies`, the footprints are those of so many instances, and each counts as a view of the template."""
        if self._idle:
            return
        values = dense(footprints)

        def hook(gradient: Tensor | None) -> Tensor:
            # Blending's backward pass made this tensor for us alone, so it can change in place.
            gradient = values.new_zeros(values.shape) if gradient is None else dense(gradient)
            self.apply(values, gradient, view, copies)
            return gradient

        footprints.register_hook(hook)

    def apply(self, footprints: Tensor, gradient: Tensor, view: View, copies: int = 1) -> None:
        """Changes the footprints' gradient in place."""
        if self._idle:
            return
        constants = (self.overdraw_weight, self.faint, view.width * view.height, view.fx)
        statistics = self.statistics if self.statistics is None or copies == 1 else self.statistics.repeat(copies, 1)
        call("tally", footprints.device, footprints, gradient, statistics, *constants)
        if statistics is not None and self.statistics is not None and copies > 1:
            each = statistics.view(copies, -1, 3)
            self.statistics[:, :2] += (each - self.statistics)[:, :, :2].sum(dim=0)
            self.statistics[:, 2] = each[:, :, 2].amin(dim=0)
