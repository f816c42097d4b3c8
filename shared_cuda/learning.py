"""The forward and the backward pass on one photo."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from shared_cuda.adam import Adam
from shared_cuda.blending import composite
from shared_cuda.instancing import Instances
from shared_cuda.loss import Comparison
from shared_cuda.projection import Parameters, Projection, View
from shared_cuda.rendering import Rendering, rasterise
from shared_cuda.tally import Tally


def learn(
    parameters: Parameters,
    view: View,
    judge: Callable[[Float[Tensor, "h w 3"]], Comparison],
    *,
    instances: Sequence[Instances] = (),
    background: Float[Tensor, "3"],
    gain: Float[Tensor, "3"],
    optimiser: Adam | None,
    tally: Tally,
    alpha_gradient: Float[Tensor, "h w"] | None = None,
) -> tuple[Rendering, Comparison]:
    """`rasterise`, and then the backward pass from the gradient that `judge` finds for the picture.

    `alpha_gradient` is that of a further loss, which is linear in the picture's alpha.
    Where the optimiser's step is all that comes of it, the kernels are called without autograd.
    """
    if instances or optimiser is None or any(each.requires_grad for each in (view.camera_from_world, background, gain)):
        rendering = rasterise(
            parameters, view, instances=instances, background=background, gain=gain, optimiser=optimiser, tally=tally
        )
        comparison = judge(rendering.image)
        if alpha_gradient is None:
            rendering.image.backward(comparison.gradient)
        else:
            torch.autograd.backward([rendering.image, rendering.alpha], [comparison.gradient, alpha_gradient])
        return rendering, comparison
    projection = Projection.of(parameters, view, stepped=True)
    assert projection.colours is not None
    picture, trace = composite(projection.footprints, projection.colours, view.width, view.height, background, gain)
    comparison = judge(picture.image)
    assert comparison.gradient is not None
    d_footprints, d_colours = picture.gradients(
        trace, comparison.gradient, alpha_gradient, tally.statistics is not None
    )
    tally.apply(picture.footprints, d_footprints, view)
    projection.send_back(d_footprints, d_colours, optimiser)
    return Rendering(picture.image, picture.alpha, None, picture.footprints), comparison
