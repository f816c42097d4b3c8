"""Stands in for gsplat's compiled module, so that gsplat's Python and our adapter run without a GPU.

Projection, harmonics and tiling are gsplat's own torch functions. Compositing follows the rules of its kernels.
"""

import sys
from contextlib import contextmanager
from unittest import mock

import torch
from gsplat.cuda import _torch_impl as plain

CameraModelType = PINHOLE = None


@contextmanager
def installed():
    name = "gsplat.cuda._backend"
    before = sys.modules.get(name)
    sys.modules[name] = mock.Mock(_C=sys.modules[__name__])
    try:
        yield
    finally:
        del sys.modules[name]
        if before is not None:
            sys.modules[name] = before


def gradients(function, inputs, slopes):
    with torch.enable_grad():
        leaves = [tensor.detach().clone().requires_grad_() for tensor in inputs]
        total = sum(
            (out * slope).sum() for out, slope in zip(function(*leaves), slopes, strict=False) if slope is not None
        )
        return torch.autograd.grad(total, leaves, materialize_grads=True)


def projected(means, quats, scales, poses, intrinsics, width, height, blur, near=-1e30, far=1e30):
    covariances, _ = plain._quat_scale_to_covar_preci(quats, scales, True, False)
    return plain._fully_fused_projection(means, covariances, poses, intrinsics, width, height, blur, near, far, True)


def fully_fused_projection_fwd(means, _covars, quats, scales, poses, intrinsics, width, height, blur, near, far, *_):
    radii, *outputs = projected(means, quats, scales, poses, intrinsics, width, height, blur, near, far)
    for output in outputs[:3]:
        output[radii <= 0] = torch.nan  # The kernel leaves these unwritten.
    return radii, *outputs


def fully_fused_projection_bwd(means, _covars, quats, scales, poses, intrinsics, width, height, blur, *rest):
    def function(*leaves):
        return projected(*leaves, intrinsics, width, height, blur)[1:]

    d_means, *others = gradients(function, (means, quats, scales, poses), rest[4:8])
    return d_means, None, *others


def compute_sh_fwd(degree, rays, coefficients, wanted):
    colours = plain._spherical_harmonics(degree, rays, coefficients)
    return colours if wanted is None else torch.where(wanted[..., None], colours, torch.nan)


def compute_sh_bwd(_count, degree, rays, coefficients, _wanted, slope, _):
    return gradients(lambda c, r: [plain._spherical_harmonics(degree, r, c)], (coefficients, rays), [slope])


def isect_tiles(centres, radii, depths, _cameras, _gaussians, _count, size, columns, rows, *_):
    return plain._isect_tiles(centres, radii, depths, size, columns, rows)


isect_offset_encode = plain._isect_offset_encode


def composited(centres, conics, colours, opacities, backgrounds, _masks, width, height, size, starts, indices):
    """`centres` may be (height, width, n, 2), which keeps each pixel's gradient apart."""
    assert colours.shape[-1] <= 33
    centres = centres.expand(height, width, -1, 2)
    picture = colours.new_zeros(height, width, colours.shape[-1] + 1)
    bounds = [*starts.flatten().tolist(), len(indices)]
    grid = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), dim=-1) + 0.5
    for tile in range(starts.numel()):
        listed = indices[bounds[tile] : bounds[tile + 1]].long()
        where = tuple(slice(size * i, size * (i + 1)) for i in divmod(tile, starts.shape[2]))
        x, y = (centres[where][:, :, listed] - grid[where][:, :, None]).unbind(-1)
        a, b, c = conics[0, listed].T
        alpha = opacities[0, listed] * torch.exp(-0.5 * (a * x * x + c * y * y) - b * x * y)
        alpha = torch.where(alpha < 1 / 255, 0, torch.where(alpha <= 0.999, alpha, 0.999))
        passing = (1 - alpha).cumprod(dim=-1)
        weights = alpha * passing / (1 - alpha) * (passing > 1e-4)
        picture[where] = weights @ torch.nn.functional.pad(colours[0, listed], (0, 1), value=1)
    image, alpha = picture[None, ..., :-1], picture[None, ..., -1:]
    return image if backgrounds is None else image + (1 - alpha) * backgrounds, alpha


def rasterize_to_pixels_fwd(*arguments):
    return *(output.clone() for output in composited(*arguments)), torch.empty(0)


def rasterize_to_pixels_bwd(centres, conics, colours, opacities, *rest):
    inputs = (centres.expand(rest[3], rest[2], -1, 2), conics, colours, opacities)
    d_centres, *others = gradients(lambda *leaves: composited(*leaves, *rest[:7]), inputs, rest[9:11])
    return d_centres.abs().sum(dim=(0, 1))[None], d_centres.sum(dim=(0, 1))[None], *others
