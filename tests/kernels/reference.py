"""Standard 3DGS in plain float64 torch: every Gaussian at every pixel, with conics, and autograd for gradients."""

import math
from dataclasses import replace

import roma
import torch

from shared_cuda import Parameters, View


def random_scene(seed, count=60, width=45, height=37, coefficients=16, antialiased=False, size=0.12):
    """Gaussians in front of, beside and behind a turned camera with an off-centre principal point."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=generator)

    rotation = roma.unitquat_to_rotmat(torch.nn.functional.normalize(normal(4), dim=0))
    translation = normal(3)
    in_camera = normal(count, 3) * torch.tensor([0.9, 0.8, 1.0]) + torch.tensor([0, 0, 2.5])
    parameters = Parameters(
        (in_camera - translation) @ rotation,
        normal(count, 3) * 0.7 + math.log(size),
        normal(count, 4),
        normal(count) * 2.5,
        normal(count, 3, coefficients) * 0.6,
    )
    pose = torch.cat([rotation, translation[:, None]], dim=1)
    return parameters, View(pose, 0.9 * width, width, 0.45 * width, 0.54 * height, width, height, 0.2, antialiased)


def moved(parameters, view, device="cpu", dtype=torch.float32):
    """Fresh leaves that require gradients."""

    def leaf(tensor):
        return tensor.detach().to(device, dtype).clone().requires_grad_()

    return Parameters(*map(leaf, parameters)), replace(view, camera_from_world=leaf(view.camera_from_world))


def harmonics(directions, count):
    """From the associated Legendre recurrence, not from the kernels' polynomials."""
    x, y, z = directions.unbind(-1)
    columns = []
    for degree in range(math.isqrt(count)):
        for order in range(-degree, degree + 1):
            m = abs(order)
            before, legendre = torch.zeros_like(z), torch.full_like(z, (-1) ** m * math.prod(range(1, 2 * m, 2)))
            for n in range(m + 1, degree + 1):
                before, legendre = legendre, ((2 * n - 1) * z * legendre - (n + m - 1) * before) / (n - m)
            norm = (2 * degree + 1) / (4 * math.pi) * math.factorial(degree - m) / math.factorial(degree + m)
            around = torch.complex(x, y) ** m if m else torch.complex(z * 0 + 1, z * 0)
            columns.append(math.sqrt(norm * (2 if m else 1)) * legendre * (around.imag if order < 0 else around.real))
    return torch.stack(columns, dim=-1)


def alphas(parameters, view):
    """Each Gaussian's alpha at each pixel (h, w, n), before the cut-off, and its position in the camera's frame."""
    linear, translation = view.camera_from_world[:, :3], view.camera_from_world[:, 3]
    position = parameters.means @ linear.T + translation
    depth = position[:, 2]
    focal, centre, size = (
        position.new_tensor(pair) for pair in ([view.fx, view.fy], [view.cx, view.cy], [view.width, view.height])
    )
    slope = position[:, :2] / depth[:, None]
    held = slope.clamp(-(centre + 0.15 * size) / focal, (1.15 * size - centre) / focal)
    jacobian = torch.cat([torch.eye(2).expand(len(depth), 2, 2), -held[..., None]], dim=2)
    jacobian = jacobian * focal[:, None] / depth[:, None, None]
    rotation = roma.unitquat_to_rotmat(torch.nn.functional.normalize(parameters.wxyz, dim=1)[:, [1, 2, 3, 0]])
    spread = jacobian @ linear @ (rotation * parameters.log_scales.exp()[:, None])
    sharp = spread @ spread.mT
    covariance = sharp + 0.3 * torch.eye(2)
    opacity = parameters.logit_opacities.sigmoid()
    if view.antialiased:
        opacity = opacity * (sharp.det() / covariance.det()).sqrt()
    opacity = opacity * (0.999 / opacity).clamp(max=1).detach()

    rows, columns = torch.meshgrid(torch.arange(view.height), torch.arange(view.width), indexing="ij")
    offset = torch.stack([columns, rows], dim=-1)[:, :, None] + 0.5 - (slope * focal + centre)
    alpha = opacity * torch.exp(-0.5 * torch.einsum("hwni,nij,hwnj->hwn", offset, covariance.inverse(), offset))
    return torch.where(depth > view.near, alpha, 0), position


def clear_of_the_cut_off(parameters, view):
    """(h, w): 0 at the pixels where some alpha is so near 1/255 that float32 may put it on either side, and else 1.

    A Gaussian's gradient jumps by about 1e-3 when such a pixel changes sides, and which side it takes depends on the
    last bit of the scene, which differs between processors. Gradients are compared on the other pixels.
    """
    clear = ((255 * alphas(parameters, view)[0].detach() - 1).abs() > 1e-4).all(dim=2)
    assert clear.double().mean() > 0.98
    return clear.float()


def weights_and_colours(parameters, view):
    """Blend weights (h, w, n), colours (n, 3) and depths (n,)."""
    alpha, position = alphas(parameters, view)
    alpha = torch.where(alpha >= 1 / 255, alpha, 0)
    depth = position[:, 2]
    order = depth.argsort(stable=True)
    passing = torch.nn.functional.pad((1 - alpha[..., order]).cumprod(dim=-1), (1, 0), value=1)[..., :-1]
    weights = (alpha[..., order] * passing * (passing > 1e-4))[..., order.argsort()]

    rays = position @ view.camera_from_world[:, :3]
    basis = harmonics(torch.nn.functional.normalize(rays, dim=1), parameters.sh.shape[2])
    return weights, (0.5 + torch.einsum("nck,nk->nc", parameters.sh, basis)).clamp_min(0), depth


def rasterise(parameters, view, features=None, background=None):
    """Image, alpha and depth."""
    weights, colours, depths = weights_and_colours(parameters, view)
    alpha = weights.sum(dim=-1)
    image = weights @ (colours if features is None else features)
    if background is not None:
        image = image + (1 - alpha)[..., None] * background
    return image, alpha, weights @ depths / alpha.clamp_min(1e-10)


def assert_close(found, expected, tolerance, outliers=0.0):
    """Within `tolerance` of the largest expected value, but for a share of `outliers` that sit on a cut-off."""
    found, expected = found.detach().cpu().double(), expected.detach().cpu().double()
    assert found.shape == expected.shape
    assert found.isfinite().all()
    assert expected.abs().max() > 0
    errors = (found - expected).abs() / expected.abs().max()
    assert (errors > tolerance).double().mean() <= outliers, f"largest error {errors.max():.2e}"
    assert errors.max() < max(0.01, tolerance)
