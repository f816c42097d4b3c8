"""The reference: a frozen splat with DINOv2's features distilled onto its Gaussians, and views to search in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from numpy.typing import NDArray
from torch import Tensor

import shared_cuda
from ns_ground.drawing import clear_view, draw
from ns_ground.photos import patches_of, tops, upright, usable
from ns_splat.files.cache import cached
from ns_splat.progress import track
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import parameters_of
from ns_splat.scene.subsample import subsampled
from ns_splat.vision.features import Dino
from ns_splat.vision.keypoints import Keypoints, keypoints
from ns_splat.vision.loading import fingerprint

CHANNELS = 31
"""Rendered with depth, they fill four passes of eight."""
FINER = 2
"""Features are rendered at this many pixels to a patch's side."""
KEYPOINTS = 2000
_MATCHED_CHANNELS = 128
_POSITIONAL = 12  # channels
_THIN = 0.4  # alpha
_CORRECTIONS = 3
_CARRIERS = 1500  # for each view
_ALL_CARRY = 200_000  # Each round draws the carriers and their gradient many times, so only a small splat has them all.


@dataclass(frozen=True, eq=False)
class View:
    photo: Photo
    depths: NDArray[np.float32]
    patches: Float[Tensor, "rows columns c"]
    """Reduced."""

    @cached_property
    def keypoints(self) -> Keypoints:
        return keypoints(self.photo.rgb, KEYPOINTS, self.photo.mask)


@dataclass(frozen=True, eq=False)
class Reference:
    whole: Gaussians[Tensor]
    gaussians: Gaussians[Tensor]
    """Those that carry the features: of a large splat, only a few for each patch of the views."""
    features: Float[Tensor, "n channels"]
    views: list[View]
    dino: Dino
    mean: Float[Tensor, " full"]
    basis: Float[Tensor, "full c"]
    """The principal axes of the views' patches, strongest first. `features` holds the first `CHANNELS`."""

    def reduced(self, patches: Float[Tensor, "... full"]) -> Float[Tensor, "... c"]:
        return (patches - self.mean) @ self.basis

    @cached_property
    def sketch(self) -> Gaussians[Tensor]:
        return subsampled(self.whole)

    @cached_property
    def colours(self) -> UInt8[Tensor, "whole 3"]:
        """The strongest features, for each Gaussian of the `whole`. On the CPU."""
        strongest = self.features[:, :3]
        colours = (255 * (0.5 + 0.25 * strongest / strongest.std(dim=0)).clamp(0, 1).nan_to_num()).byte()
        if self.gaussians is not self.whole:
            colours = colours[shared_cuda.nearest(self.gaussians.means, self.whole.means, 1)[1][:, 0]]
        return colours.cpu()


def distil(whole: Gaussians[Tensor], photos: Sequence[Photo], dino: Dino) -> Reference:
    """`photos` show the splat, in its frame."""
    gaussians = whole if len(whole) <= _ALL_CARRY else subsampled(whole, _CARRIERS * len(photos))
    photos = upright(photos, np.sum([tops(photo.camera)[0] for photo in photos], axis=0))
    patches = [patches_of(photo, dino) for photo in track(photos, "Describing the reference's views")]

    def compute() -> dict[str, np.ndarray]:
        rows = torch.cat([grid.flatten(0, 1) for grid in patches])
        mean, placeless = rows.mean(dim=0), _without_position(dino)
        basis = placeless @ torch.linalg.eigh((rows @ placeless).T.cov())[1].flip(1)[:, :_MATCHED_CHANNELS]
        features = _fitted(gaussians, photos, [(grid - mean) @ basis[:, :CHANNELS] for grid in patches])
        return {name: part.numpy(force=True) for name, part in dict(features=features, mean=mean, basis=basis).items()}

    stored = cached("ground-reference-2", [gaussians, photos, fingerprint(dino.name)], compute)
    features, mean, basis = (torch.from_numpy(stored[name]).to(dino.device) for name in ("features", "mean", "basis"))
    reference = Reference(whole, gaussians, features, [], dino, mean, basis)
    depths = [draw(reference.sketch, photo.camera)[1] for photo in photos]
    reference.views.extend(map(View, photos, depths, map(reference.reduced, patches)))
    return reference


def _without_position(dino: Dino) -> Float[Tensor, "full fewer"]:
    """A basis without the directions that say where in its picture a patch is. Noise shows which they are.

    Distilled onto the Gaussians, they would pull every photo towards the poses of the reference's views.
    """
    noise = torch.rand(392, 392, 3, generator=torch.Generator().manual_seed(0))
    grid = dino.patches(noise)
    smooth = F.adaptive_avg_pool2d(grid.permute(2, 0, 1), 6).flatten(1)
    return torch.linalg.svd(smooth - smooth.mean(dim=1, keepdim=True))[0][:, _POSITIONAL:]


def _fitted(gaussians: Gaussians[Tensor], photos: Sequence[Photo], targets: list[Tensor]) -> Tensor:
    """The lift of the targets, then of what its renders still lack: Jacobi's iteration on the squared error."""
    masks = [usable(photo, *grid.shape[:2]).to(grid)[..., None] for photo, grid in zip(photos, targets, strict=True)]
    weights = sum(lift_patches(gaussians, photo.camera, mask) for photo, mask in zip(photos, masks, strict=True))
    features = targets[0].new_zeros(len(gaussians), targets[0].shape[2])
    for _ in track(range(1 + _CORRECTIONS), "Distilling features"):
        change = torch.zeros_like(features)
        for photo, target, mask in zip(photos, targets, masks, strict=True):
            view = patch_view(gaussians, photo.camera, target)
            drawn = shared_cuda.rasterise(parameters_of(gaussians), view, features=features)
            change += lift_patches(gaussians, photo.camera, mask * (target - patch_image(drawn)))
        features += change / (weights + 1e-6)
    return features


def patch_view(gaussians: Gaussians[Tensor], camera: Camera, grid: Float[Tensor, "rows columns c"]) -> shared_cuda.View:
    return clear_view(gaussians, camera.resized(FINER * grid.shape[1], FINER * grid.shape[0]), coarse=True)


def patch_image(drawn: shared_cuda.Rendering) -> Float[Tensor, "rows columns c"]:
    """A coarse view thins surfaces, by how far away they are. That is undone, while what is empty stays zero."""
    return per_patch(drawn.image) / per_patch(drawn.alpha[..., None]).clamp(min=_THIN)


def per_patch(drawn: Float[Tensor, "h w c"]) -> Float[Tensor, "rows columns c"]:
    return F.avg_pool2d(drawn.permute(2, 0, 1), FINER).permute(1, 2, 0)


def lift_patches(gaussians: Gaussians[Tensor], camera: Camera, grid: Float[Tensor, "rows columns c"]) -> Tensor:
    values = grid.repeat_interleave(FINER, dim=0).repeat_interleave(FINER, dim=1)
    return shared_cuda.lift(parameters_of(gaussians), patch_view(gaussians, camera, grid), values)
