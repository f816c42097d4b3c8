"""Between stored parameters and covariances."""

from __future__ import annotations

import roma
import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.scene.gaussians import Gaussians

_FLATTEST = 1e-3  # A float32 covariance does not resolve a thinner axis, relative to its longest.


def axes(gaussians: Gaussians[Tensor]) -> Float[Tensor, "n 3 3"]:
    """Each Gaussian's principal axes as columns, one deviation long. The covariance is `axes @ axes.mT`."""
    xyzw = torch.nn.functional.normalize(gaussians.wxyz, dim=1).roll(-1, dims=1)
    return roma.unitquat_to_rotmat(xyzw) * gaussians.log_scales.exp()[:, None]


def factored(covariances: Float[Tensor, "n 3 3"]) -> tuple[Float[Tensor, "n 3"], Float[Tensor, "n 4"]]:
    """The `log_scales` and `wxyz` of covariances."""
    # cuSOLVER's batched solver needs megabytes of workspace per matrix on some versions.
    variances, rotations = (part.to(covariances.device) for part in torch.linalg.eigh(covariances.cpu()))
    rotations[:, :, 2] = torch.linalg.cross(rotations[:, :, 0], rotations[:, :, 1])
    variances = variances.maximum(_FLATTEST**2 * variances[:, 2:]).clamp_min(1e-36)
    return 0.5 * variances.log(), roma.rotmat_to_unitquat(rotations).roll(1, dims=1)
