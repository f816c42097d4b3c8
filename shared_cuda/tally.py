"""What training adds to the footprints' gradient, and notes from it, in one pass."""

from __future__ import annotations

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from shared_cuda.backends import call, dense
from shared_cuda.projection import View


@dataclass(frozen=True, eq=False)
class Tally:
    """Hand it to `rasterise`. It acts in the backward pass."""

    price: float = 0.0
    """The loss gains this times the share of the picture that each faint Gaussian covers."""
    faint: float = 1.0
    """The opacity below which a Gaussian pays."""
    demand: Float[Tensor, "n 3"] | None = None
    """Updated in place, per Gaussian: the sum over views of its pull divided by its angular size, which is the
    absolute gradient of its position (AbsGS); the number of views that pulled; and the views since the last did."""

    def attach(self, footprints: Float[Tensor, "n 8"], view: View) -> None:
        values = dense(footprints)

        def hook(gradient: Tensor | None) -> Tensor:
            # Blending's backward pass made this tensor for us alone, so it can change in place.
            gradient = values.new_zeros(values.shape) if gradient is None else dense(gradient)
            constants = (self.price, self.faint, view.width * view.height, view.fx)
            call("tally", values.device, values, gradient, self.demand, *constants)
            return gradient

        footprints.register_hook(hook)
