"""gsplat's tiling and compositing, for footprints."""

from __future__ import annotations

import math
from collections.abc import Iterator

import gsplat
import torch
from torch import Tensor

from shared_cuda.arguments import Launch
from shared_cuda.projection import ABSGRAD, DEPTH, INVERSE_HEIGHT, INVERSE_WIDTH, OPACITY, REACH, SHEAR, X, Y

_TILE = 16
_CHANNELS = 32  # at a time: more would not fit gsplat's shared memory on every GPU


def blend(
    _: Launch,
    footprints: Tensor,
    features: Tensor,
    gain: Tensor | None,
    background: Tensor,
    image: Tensor,
    alpha: Tensor,
    _traced: bool = True,
) -> list[Tensor]:
    features = features if gain is None else features * gain
    height, width, channels = image.shape
    if not footprints[:, REACH].any():
        image.copy_(background.expand_as(image))
        alpha.zero_()
        return []
    trace = _tile_lists(footprints, width, height)
    shapes = _shapes(footprints)
    for group in _groups(channels):
        part, covered = _composite(trace, shapes, _columns(features, group), width, height)
        image[..., group] = part[..., :channels]
    alpha.copy_(covered)
    image.addcmul_(1 - alpha[..., None], background)
    # The backward pass needs the background too.
    return [*trace, background.clone()]


def blend_backward(
    _: Launch,
    trace: list[Tensor],
    footprints: Tensor,
    features: Tensor,
    gain: Tensor | None,
    image: Tensor,
    _alpha: Tensor,
    d_image: Tensor,
    d_alpha: Tensor | None,
    _absgrad: bool,
    d_footprints: Tensor,
    d_features: Tensor,
) -> None:
    d_footprints.zero_()
    d_features.zero_()
    if not trace:
        return
    height, width, channels = image.shape
    features = features if gain is None else features * gain
    for group in _groups(channels):
        d_covered = -(d_image[..., group] * trace[2][group]).sum(dim=2)
        if d_alpha is not None and group.start == 0:
            d_covered += d_alpha
        leaves = (footprints.detach().requires_grad_(), _columns(features, group).requires_grad_())
        with torch.enable_grad():
            shapes = _shapes(leaves[0])
            outputs = _composite(trace, shapes, leaves[1], width, height, with_absolute=True)
        d_rows, d_columns = torch.autograd.grad(outputs, leaves, (_columns(d_image, group), d_covered))
        d_rows[:, ABSGRAD] = _estimated_absgrad(shapes[0].absgrad[0], shapes[1][0].detach())  # type: ignore[attr-defined]
        d_footprints += d_rows
        d_features[:, group] = d_columns[:, :channels]
    if gain is not None:
        d_features *= gain


def lift(_: Launch, trace: list[Tensor], footprints: Tensor, values: Tensor, sums: Tensor) -> None:
    sums.zero_()
    if not trace:
        return
    height, width, channels = values.shape
    for group in _groups(channels):
        with torch.inference_mode(False), torch.enable_grad():
            features = torch.zeros_like(_columns(sums, group), requires_grad=True)
            part = _composite(trace, _shapes(footprints), features, width, height)[0]
            (found,) = torch.autograd.grad(part, features, _columns(values, group))
        sums[:, group] = found[:, :channels]


def _groups(channels: int) -> Iterator[slice]:
    return (slice(first, first + _CHANNELS) for first in range(0, max(1, channels), _CHANNELS))


def _columns(tensor: Tensor, group: slice) -> Tensor:
    """gsplat wants at least one channel."""
    return tensor[..., group].clone() if tensor.shape[-1] else tensor.new_zeros(*tensor.shape[:-1], 1)


def _shapes(footprints: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Centres, conics and opacities, each for one camera."""
    columns = footprints.unbind(1)
    a = columns[INVERSE_WIDTH].square()
    shear = columns[SHEAR]
    conics = torch.stack([a, -a * shear, a * shear * shear + columns[INVERSE_HEIGHT].square()], dim=1)
    return torch.stack([columns[X], columns[Y]], dim=1)[None], conics[None], columns[OPACITY].clone()[None]


@torch.inference_mode(False)  # Lifting puts these through autograd.
def _tile_lists(footprints: Tensor, width: int, height: int) -> list[Tensor]:
    """With our own reach in place of gsplat's three deviations, which cut opaque Gaussians short."""
    tall = 1 / footprints[:, INVERSE_HEIGHT]
    wide = torch.hypot(1 / footprints[:, INVERSE_WIDTH], footprints[:, SHEAR] * tall)
    radii = torch.where(footprints[:, REACH] > 0, footprints[:, REACH] * torch.maximum(wide, tall), 0)
    radii = radii.ceil().clamp_max(2**30).int()
    columns = math.ceil(width / _TILE)
    rows = math.ceil(height / _TILE)
    centres = footprints[None, :, X : Y + 1]
    depths = footprints[None, :, DEPTH]
    _, keys, indices = gsplat.isect_tiles(centres, radii[None], depths, _TILE, columns, rows)
    return [gsplat.isect_offset_encode(keys, 1, columns, rows), indices]


def _composite(
    trace: list[Tensor],
    shapes: tuple[Tensor, Tensor, Tensor],
    features: Tensor,
    width: int,
    height: int,
    with_absolute: bool = False,
) -> tuple[Tensor, Tensor]:
    centres, conics, opacities = shapes
    image, alpha = gsplat.rasterize_to_pixels(
        centres, conics, features[None], opacities, width, height, _TILE, trace[0], trace[1], absgrad=with_absolute
    )
    return image[0], alpha[0, ..., 0]


def _estimated_absgrad(absolute: Tensor, conics: Tensor) -> Tensor:
    """From gsplat's sums of the absolute gradient of the centre, along x and y.

    Those weigh each pixel's absgrad by the slope of log(alpha) there. Under the Gaussian that slope is normal, with the
    conic's diagonal as its variance, so its mean size can be divided out.
    """
    return (absolute * conics[:, ::2].clamp_min(1e-30).rsqrt()).mean(dim=1) * math.sqrt(math.pi / 2)
