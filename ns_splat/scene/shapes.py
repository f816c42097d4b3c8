"""Between stored parameters and covariances."""

from __future__ import annotations

import roma
import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.scene import pooling
from ns_splat.scene.gaussians import Gaussians


def axes(gaussians: Gaussians[Tensor]) -> Float[Tensor, "n 3 3"]:
    """Each Gaussian's principal axes as columns, one deviation long. The covariance is `axes @ axes.mT`."""
    xyzw = torch.nn.functional.normalize(gaussians.wxyz, dim=1).roll(-1, dims=1)
    return roma.unitquat_to_rotmat(xyzw) * gaussians.log_scales.exp()[:, None]


def factored(covariances: Float[Tensor, "n 3 3"]) -> tuple[Float[Tensor, "n 3"], Float[Tensor, "n 4"]]:
    """The `log_scales` and `wxyz` of covariances."""
    # cuSOLVER's batched solver needs megabytes of workspace per matrix on some versions.
    log_scales, wxyz = pooling.factored(covariances.numpy(force=True))
    return covariances.new_tensor(log_scales), covariances.new_tensor(wxyz)
