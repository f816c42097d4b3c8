"""The paper's loss for one photo: the L1 difference between its features and those rendered from its camera.

The gradient comes through the rasteriser. The curvature is Gauss-Newton's, from the render's slopes and depths, and
with it seven parameters take tens of steps, where Adam takes hundreds.
"""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_ground.features.meta_image import MetaImage
from ns_ground.features.renderer import cell_centres
from ns_ground.options import Loss
from ns_ground.reference import Reference
from ns_splat.align.gauss_newton import NormalEquations, Pivot
from ns_splat.scene.camera import Camera
from ns_splat.scene.similarity import Similarity, Vectors


class PhotoLoss:
    """Renders on construction. `error` is the L1 difference, as a share of that from a render of nothing."""

    def __init__(self, reference: Reference, meta: MetaImage, index: int, camera: Camera, loss: Loss) -> None:
        target = meta.patches[index][..., : reference.options.channels]
        if loss == "photometric":
            colours = torch.tensor(meta.photos[index].rgb, device=target.device).permute(2, 0, 1) / 255
            target = F.adaptive_avg_pool2d(colours, (target.shape[0], target.shape[1])).permute(1, 2, 0)
        self.camera = camera
        self.origin = reference.carriers.gaussians.origin
        self.mask = meta.masks[index][..., None]
        self.view = reference.carriers.patch_view(camera, target)
        self.view.camera_from_world.requires_grad_()
        self.image, self.depths = reference.carriers.patches(
            self.view, reference.features if loss == "features" else None
        )
        self.difference = self.mask * (self.image - target)
        self.error = float((self.difference.detach().abs().sum() + 1e-9) / ((self.mask * target).abs().sum() + 1e-9))

    def linearise(self, blur: float, pivot: Pivot) -> tuple[NormalEquations, Vectors]:
        """The loss to second order in a Sim(3) update, and the derivatives (n, 2, 7) of the patches' positions."""
        difference = _blurred(self.difference, blur).abs()
        (by_pose,) = torch.autograd.grad(difference.sum(), self.view.camera_from_world)
        # Moving the collection is moving the Gaussians the other way. Three axes and a point span any such motion.
        rotation = self.camera.camera_from_world.rotation
        columns = np.concatenate([Pivot(np.zeros(3), 0.0).jacobian(np.eye(3)), pivot.jacobian(self.origin[None])])
        gradient = -np.einsum("ic,ij,cjk->k", by_pose.double().numpy(force=True), rotation, columns)

        rows, count = self.depths.shape
        if min(rows, count) < 2:
            return NormalEquations(np.zeros((7, 7)), gradient), np.empty((0, 2, 7))
        slopes = torch.stack(torch.gradient(_blurred(self.mask * self.image.detach(), blur), dim=(1, 0)), dim=3)
        depths = self.depths.reshape(-1, 1).numpy(force=True)
        drawn = np.isfinite(depths[:, 0])
        structure = (slopes.mT @ slopes).flatten(0, 1).double().numpy(force=True)[drawn]
        coarse = self.camera.resized(count, rows)
        rays = coarse.rays(cell_centres(coarse, rows, count))[drawn]
        moved = rotation @ pivot.jacobian((rays * depths[drawn]) @ rotation + coarse.centre)
        flow = (moved[:, :2] - rays[:, :2, None] * moved[:, 2:]) * ([coarse.fx, coarse.fy] / depths[drawn])[..., None]
        # About a minimum, the L1 norm of noisy differences bends like their squares over their mean size.
        hessian = flow.reshape(-1, 7).T @ (structure @ flow).reshape(-1, 7)
        return NormalEquations(hessian / (float(difference.detach().mean()) + 1e-9), gradient), flow


@torch.no_grad()
def feature_errors(reference: Reference, meta: MetaImage, world_from_source: Similarity) -> Vectors:
    """The `error` of each photo."""
    cameras = meta.placed(world_from_source)
    return np.array([PhotoLoss(reference, meta, *pair, "features").error for pair in enumerate(cameras)])


def _blurred(grid: Float[Tensor, "rows columns c"], deviation: float) -> Float[Tensor, "rows columns c"]:
    if deviation == 0:
        return grid
    places = (torch.arange(size, device=grid.device) for size in grid.shape[:2])
    down, across = (torch.softmax(-0.5 * ((at[:, None] - at) / deviation) ** 2, dim=1) for at in places)
    return across @ (down @ grid.flatten(1)).reshape(grid.shape)
