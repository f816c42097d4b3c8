"""Between stored parameters and covariances."""

from __future__ import annotations

import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.scene import pooling
from ns_splat.scene.gaussians import Gaussians


def axes(gaussians: Gaussians[Tensor]) -> Float[Tensor, "n 3 3"]:
    """Each Gaussian's principal axes as columns, one deviation long. The covariance is `axes @ axes.mT`."""
    # roma would do this, but importing it takes as long as importing torch.
    w, x, y, z = torch.nn.functional.normalize(gaussians.wxyz, dim=1).T.contiguous()
    halves = [
        *(0.5 - y * y - z * z, x * y - w * z, x * z + w * y),
        *(x * y + w * z, 0.5 - x * x - z * z, y * z - w * x),
        *(x * z - w * y, y * z + w * x, 0.5 - x * x - y * y),
    ]
    return torch.stack(halves, dim=1).unflatten(1, (3, 3)) * (2 * gaussians.log_scales.exp())[:, None]


def factored(covariances: Float[Tensor, "n 3 3"]) -> tuple[Float[Tensor, "n 3"], Float[Tensor, "n 4"]]:
    """The `log_scales` and `wxyz` of covariances."""
    # cuSOLVER's batched solver needs megabytes of workspace per matrix on some versions.
    log_scales, wxyz = pooling.factored(covariances.numpy(force=True))
    return covariances.new_tensor(log_scales), covariances.new_tensor(wxyz)
