"""The rasteriser as its users call it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from shared_cuda.adam import Adam
from shared_cuda.arguments import Parameters, View
from shared_cuda.blending import blend, lift_footprints
from shared_cuda.instancing import Instances, Selection, project_scene
from shared_cuda.memory import empty
from shared_cuda.projection import DEPTH, project
from shared_cuda.tally import Tally

_DISTANT = 8.0  # times the median depth of the Gaussians in view


@dataclass(frozen=True)
class Rendering:
    image: Float[Tensor, "h w c"]
    alpha: Float[Tensor, "h w"]
    depth: Float[Tensor, "h w"] | None
    """The blended depth along the camera's axis, divided by alpha. Zero where nothing is drawn.

    Distant Gaussians, such as a sky, do not count in a pixel that nearer ones mostly cover."""
    footprints: Float[Tensor, "n 8"]
    """Of the plain Gaussians, and then of each instance in `shown`."""
    shown: tuple[Int[Tensor, " shown"], ...] = ()
    """For each template, its instances that are in view."""


def rasterise(
    parameters: Parameters,
    view: View,
    *,
    instances: Sequence[Instances] | Sequence[Selection] = (),
    features: Float[Tensor, "n c"] | None = None,
    background: Float[Tensor, " c"] | None = None,
    gain: Float[Tensor, " c"] | None = None,
    with_depth: bool = False,
    optimiser: Adam | None = None,
    tally: Tally | None = None,
) -> Rendering:
    """Draws the Gaussians' colours, or `features` in their place, times `gain`.

    Gradients reach every tensor given, the view's pose too. With an `optimiser`, the backward pass steps
    `parameters` in place of storing their gradients. `instances` are drawn among the Gaussians, in their colours.
    """
    if instances and features is not None:
        raise ValueError("instances are drawn in their colours, not with features")
    shown: tuple[Tensor, ...] = ()
    if instances:
        footprints, features, shown = project_scene(parameters, instances, view, optimiser, tally)
    else:
        footprints, colours = project(parameters, view, features is None, optimiser)
        if tally is not None:
            tally.attach(footprints, view)
        features = colours if features is None else features
    assert features is not None
    if not with_depth:
        image, alpha = blend(footprints, features, view.width, view.height, background, gain)
        return Rendering(image, alpha, None, footprints, shown)
    channels = features.shape[1]
    layers = _depth_layers(footprints[:, DEPTH])
    padding = (0, len(layers))
    background = None if background is None else torch.nn.functional.pad(background, padding)
    gain = None if gain is None else torch.nn.functional.pad(gain, padding, value=1)
    columns = [features, *(layer[:, None] for layer in layers)]
    tracked = any(column.requires_grad for column in columns)
    joined = None if tracked else empty((len(features), channels + len(layers)), features.device)
    features = torch.cat(columns, dim=1, out=joined)
    image, alpha = blend(footprints, features, view.width, view.height, background, gain)
    depth = image[..., channels] / alpha.clamp_min(1e-10)
    if len(layers) > 1:
        near_depths, near_alpha = image[..., channels + 1 :].unbind(dim=2)
        depth = torch.where(near_alpha > alpha / 2, near_depths / near_alpha.clamp_min(1e-10), depth)
    return Rendering(image[..., :channels], alpha, depth, footprints, shown)


def _depth_layers(depths: Float[Tensor, " n"]) -> list[Tensor]:
    """The depths, and then the depths and the presence of the Gaussians that are not distant, if some may be."""
    some = depths.detach()[:: 1 + len(depths) // 2000]
    distant = depths > _DISTANT * some.where(some > 0, torch.nan).nanmedian()
    if distant.is_cpu and not distant.any():  # To ask a GPU would be to wait for it.
        return [depths]
    return [depths, depths * ~distant, (~distant).float()]


@torch.no_grad()
def lift(parameters: Parameters, view: View, values: Float[Tensor, "h w c"]) -> Float[Tensor, "n c"]:
    """Each Gaussian's sum over the pixels of its blend weight times `values`. What is hidden gets nothing."""
    if values.shape[:2] != (view.height, view.width):
        raise ValueError(f"values of shape {tuple(values.shape)} do not fit a {view.width}x{view.height} view")
    return lift_footprints(project(parameters, view, coloured=False)[0], values)
