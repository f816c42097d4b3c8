"""Gradient-driven segmentation: which Gaussians the masks of an object pick."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from ns_instgs.finding.images import picture_of, usable_of
from ns_instgs.finding.masks import Masked
from ns_instgs.finding.options import MaskOptions
from ns_splat.files.cache import Arrays
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import lift
from ns_splat.vision.features import Dino, pooled
from ns_splat.vision.loading import fast_precision
from ns_splat.vision.segments import at_edge

_PER_MASK = {"photos": np.int64, "labels": np.int64, "cut": np.bool_, "embeddings": np.float32}
_BATCH = 16  # Masks that are lifted together.


@dataclass(frozen=True, eq=False)
class MaskWeights:
    """Blend weights, in pixels. A masked loss's gradient to a Gaussian's colour is proportional to them."""

    seen: sparse.csr_array
    """Each Gaussian's weight in each photo, of shape (photos, Gaussians)."""
    inside: sparse.csr_array
    """Each Gaussian's weight inside each mask, of shape (masks, Gaussians)."""
    photos: NDArray[np.int64]
    """The photo of each mask."""
    labels: NDArray[np.int64]
    """The prompt's phrase that each mask shows, or zeros."""
    cut: NDArray[np.bool_]
    """Whether each mask reaches the picture's edge."""
    embeddings: NDArray[np.float32]
    """DINOv2's embedding of each mask."""
    background_weight: float

    def gradient(self, masks: NDArray[np.int64]) -> NDArray[np.float32]:
        """The paper's gradient for the object that these masks show, one in each photo."""
        return self.gradient_of(_summed(self.inside, masks), _summed(self.seen, self.photos[masks]))

    def gradient_of(self, inside: NDArray[np.float32], seen: NDArray[np.float32]) -> NDArray[np.float32]:
        """The masks' gradient less the background's. It is positive for the Gaussians of the masks' object."""
        return inside - self.background_weight * (seen - inside)

    @staticmethod
    def from_arrays(arrays: Arrays, gaussians: int, background_weight: float) -> MaskWeights:
        seen, inside = (
            sparse.csr_array(
                (arrays[f"{name}.data"], arrays[f"{name}.indices"], arrays[f"{name}.indptr"]),
                shape=(len(arrays[f"{name}.indptr"]) - 1, gaussians),
            )
            for name in ("seen", "inside")
        )
        photos, labels, cut, embeddings = (arrays[name] for name in _PER_MASK)
        return MaskWeights(seen, inside, photos, labels, cut, embeddings, background_weight)


def _summed(matrix: sparse.csr_array, rows: NDArray[np.int64]) -> NDArray[np.float32]:
    return np.ones(len(rows), np.float32) @ matrix[rows]


def soft_counts(weights: sparse.csr_array | sparse.csc_array) -> NDArray[np.float32]:
    """The Gaussians in each row, where one counts in full from two pixels. So a wall behind bars weighs little."""
    return weights.minimum(2.0).sum(axis=1)


def lift_masks(gaussians: Gaussians[Tensor], views: Iterable[Masked], dino: Dino, options: MaskOptions) -> Arrays:
    """The `MaskWeights` of one or more views, as arrays that can be cached."""
    parts: dict[str, list[Any]] = defaultdict(list)
    for index, view in enumerate(views):
        usable = usable_of(view.photo, dino.device)
        masks = torch.cat([usable[None] > 0, view.masks])
        weights = _lifted(gaussians, view.photo.camera, masks, usable, options.min_weight)
        parts["seen"].append(weights[:1])
        parts["inside"].append(weights[1:])
        parts["photos"] += [index] * len(view.masks)
        parts["labels"] += view.labels
        parts["cut"] += at_edge(view.masks).tolist()
        if len(view.masks):
            picture = picture_of(view.photo, dino.device)
            with fast_precision():
                patches = dino.patches(picture, min(options.patches, usable.numel() // 8**2))
            parts["embeddings"] += pooled(patches.float(), view.masks).tolist()
    arrays: Arrays = {name: np.array(parts[name], kind) for name, kind in _PER_MASK.items()}
    for name in ("seen", "inside"):
        matrix = sparse.vstack(parts[name], format="csr")
        arrays |= {f"{name}.{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}
    return arrays


def _lifted(
    gaussians: Gaussians[Tensor], camera: Camera, masks: Bool[Tensor, "m h w"], usable: Tensor, min_weight: float
) -> sparse.csr_array:
    """Each Gaussian's weight in each mask. Only the few that the photo shows are drawn for each batch of masks."""
    shown = lift(gaussians, camera, torch.ones_like(usable)[..., None])[:, 0].nonzero()[:, 0]
    part = gaussians.with_sh_degree(0)[shown]
    batches = (lift(part, camera, (some * usable).permute(1, 2, 0)).T for some in masks.split(_BATCH))
    own = sparse.vstack([sparse.csr_array((some * (some > min_weight)).numpy(force=True)) for some in batches])
    columns = shown.int().numpy(force=True)[own.indices]
    return sparse.csr_array((own.data, columns, own.indptr), shape=(len(masks), len(gaussians)))
