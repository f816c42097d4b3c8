"""What the masks say about each Gaussian."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from ns_instgs.finding.masking import Masked
from ns_instgs.finding.views import picture_of, usable_of
from ns_splat.files.cache import Arrays
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import lift
from ns_splat.vision.features import Dino, pooled
from ns_splat.vision.segments import at_edge

BACKGROUND = 0.8
"""The paper's weight on what lies outside a mask."""

_FAINTEST, _HELD = 0.01, 2.0  # The pixels from which a Gaussian counts at all, and in full.
_PATCHES, _PATCH_PIXELS = 600, 64
_BATCH = 16  # masks


@dataclass(frozen=True, eq=False)
class Evidence:
    """Blend weights, in pixels. A masked loss's gradient to a Gaussian's colour is proportional to them."""

    seen: sparse.csr_array
    """(photos, Gaussians)"""
    inside: sparse.csr_array
    """(masks, Gaussians)"""
    photos: NDArray[np.int64]
    """(masks,), the photo of each."""
    labels: NDArray[np.int64]
    """(masks,)"""
    cut: NDArray[np.bool_]
    """(masks,), whether it reaches the picture's edge."""
    embeddings: NDArray[np.float32]
    """(masks, c), DINOv2's."""

    def gradient(self, masks: NDArray[np.int64]) -> NDArray[np.float32]:
        """For the object that these masks show, one a photo."""
        return gradient(self.inside[masks].sum(axis=0), self.seen[self.photos[masks]].sum(axis=0))

    @staticmethod
    def from_arrays(arrays: Arrays, gaussians: int) -> Evidence:
        seen, inside = (
            sparse.csr_array(
                (arrays[f"{name}.data"], arrays[f"{name}.indices"], arrays[f"{name}.indptr"]),
                shape=(len(arrays[f"{name}.indptr"]) - 1, gaussians),
            )
            for name in ("seen", "inside")
        )
        return Evidence(seen, inside, arrays["photos"], arrays["labels"], arrays["cut"], arrays["embeddings"])


def gradient(inside: NDArray[np.float32], seen: NDArray[np.float32]) -> NDArray[np.float32]:
    """The paper's gradient-driven segmentation: positive for the Gaussians of the masks' object."""
    return inside - BACKGROUND * (seen - inside)


def held(inside: sparse.csr_array | sparse.csc_array) -> NDArray[np.float32]:
    """Each row's size in Gaussians more than in pixels, so that a wall behind a window's bars weighs little."""
    return inside.minimum(_HELD).sum(axis=1)


def gather(gaussians: Gaussians[Tensor], views: Iterable[Masked], dino: Dino) -> Arrays:
    """The evidence of one or more views, as arrays that can be cached."""
    seen, inside, photos, labels, cut, embeddings = [], [], [], [], [], []
    for index, view in enumerate(views):
        picture, usable = picture_of(view.photo, dino.device), usable_of(view.photo, dino.device)
        weights = _lifted(gaussians, view.photo.camera, torch.cat([usable[None] > 0, view.masks]), usable)
        seen.append(weights[:1])
        inside.append(weights[1:])
        photos += [index] * len(view.masks)
        labels += view.labels
        cut += at_edge(view.masks).tolist()
        if len(view.masks):
            patches = dino.patches(picture, min(_PATCHES, usable.numel() // _PATCH_PIXELS))
            embeddings += pooled(patches, view.masks).tolist()
    arrays = {"photos": np.array(photos, np.int64), "labels": np.array(labels, np.int64)}
    for name, rows in (("seen", seen), ("inside", inside)):
        matrix = sparse.vstack(rows, format="csr")
        arrays |= {f"{name}.{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}
    return arrays | {"cut": np.array(cut, bool), "embeddings": np.array(embeddings, np.float32)}


def _lifted(
    gaussians: Gaussians[Tensor], camera: Camera, masks: Bool[Tensor, "m h w"], usable: Float[Tensor, "h w"]
) -> sparse.csr_array:
    """(masks, Gaussians). A photo shows few of them, and only those are drawn again for each batch of masks."""
    shown = lift(gaussians, camera, torch.ones_like(usable)[..., None])[:, 0].nonzero()[:, 0]
    part, rows = gaussians.with_sh_degree(0)[shown], shown.int().numpy(force=True)
    batches = (lift(part, camera, (some * usable).permute(1, 2, 0)).T for some in masks.split(_BATCH))
    own = sparse.vstack([sparse.csr_array((some * (some > _FAINTEST)).numpy(force=True)) for some in batches])
    return sparse.csr_array((own.data, rows[own.indices], own.indptr), shape=(len(masks), len(gaussians)))
