"""The reference: a frozen splat with DINOv2's features distilled onto its Gaussians, and views to search in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, UInt8
from numpy.typing import NDArray
from torch import Tensor

import shared_cuda
from ns_ground.features.distillation import fit_features, principal_axes
from ns_ground.features.patches import patches_of, sift, tops, upright
from ns_ground.features.renderer import Renderer
from ns_ground.options import DEFAULT_FEATURES, FeatureOptions
from ns_splat.files.cache import Arrays, cached
from ns_splat.progress import track
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.subsample import subsampled
from ns_splat.vision.features import Dino
from ns_splat.vision.keypoints import Keypoints
from ns_splat.vision.loading import fingerprint


@dataclass(frozen=True, eq=False)
class View:
    """A picture of the reference, with its depths and its patches' principal components."""

    photo: Photo
    depths: NDArray[np.float32]
    patches: Float[Tensor, "rows columns c"]

    @cached_property
    def keypoints(self) -> Keypoints:
        return sift(self.photo)


@dataclass(frozen=True, eq=False)
class Reference:
    whole: Renderer
    carriers: Renderer
    """The Gaussians that carry `features`: all of a small splat, and a subsample of a large one."""
    features: Float[Tensor, "n channels"]
    views: list[View]
    dino: Dino
    mean: Float[Tensor, " full"]
    basis: Float[Tensor, "full c"]
    """The principal axes of the views' patches, strongest first. `features` holds the first few components."""
    options: FeatureOptions

    def reduced(self, patches: Float[Tensor, "... full"]) -> Float[Tensor, "... c"]:
        return (patches - self.mean) @ self.basis

    @cached_property
    def subsample(self) -> Renderer:
        """Stands in for the whole splat in small pictures."""
        return Renderer(subsampled(self.whole.gaussians), self.options)

    @cached_property
    def colours(self) -> UInt8[Tensor, "whole 3"]:
        return self.colours_of(self.whole.gaussians)

    def colours_of(self, gaussians: Gaussians[Tensor]) -> UInt8[Tensor, "given 3"]:
        """The three strongest features at each of these Gaussians, on the CPU."""
        strongest = self.features[:, :3]
        colours = (255 * (0.5 + 0.25 * strongest / strongest.std(dim=0)).clamp(0, 1).nan_to_num()).byte()
        if self.carriers.gaussians is not gaussians:
            colours = colours[shared_cuda.nearest(self.carriers.gaussians.means, gaussians.means, 1)[1][:, 0]]
        return colours.cpu()


def distil(
    gaussians: Gaussians[Tensor], photos: Sequence[Photo], dino: Dino, options: FeatureOptions = DEFAULT_FEATURES
) -> Reference:
    """Makes a reference of a splat. The `photos` show it, and are in its frame."""
    count = len(gaussians) if len(gaussians) <= options.max_carriers else options.carriers_per_view * len(photos)
    carriers = Renderer(subsampled(gaussians, count), options)
    photos = upright(photos, np.sum([tops(photo.camera)[0] for photo in photos], axis=0))
    patches = [patches_of(photo, dino, options.patches) for photo in track(photos, "Describing the reference's views")]

    def compute() -> Arrays:
        mean, basis = principal_axes(patches, dino, options)
        features = fit_features(carriers, photos, [(grid - mean) @ basis[:, : options.channels] for grid in patches])
        return {name: part.numpy(force=True) for name, part in dict(features=features, mean=mean, basis=basis).items()}

    stored = cached("ground-reference", [carriers.gaussians, photos, fingerprint(dino.name)], compute, options)
    features, mean, basis = (torch.from_numpy(stored[name]).to(dino.device) for name in ("features", "mean", "basis"))
    reference = Reference(Renderer(gaussians, options), carriers, features, [], dino, mean, basis, options)
    for photo, grid in zip(photos, patches, strict=True):
        reference.views.append(View(photo, reference.subsample.rgbd(photo.camera)[1], reference.reduced(grid)))
    return reference
