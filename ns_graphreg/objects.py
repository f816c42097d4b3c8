"""The objects of a splat as nodes: SAM's masks, lifted to Gaussians and joined across views."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from torch import Tensor

from ns_graphreg.nodes import Nodes
from ns_graphreg.parts import Sight
from ns_splat.progress import track
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import lift
from ns_splat.scene.subsample import subsampled
from ns_splat.vision.sam import Sam
from ns_splat.vision.segments import at_edge, segments

_PROMPTS = 32
_JOIN = 0.9  # The least sum of cosine and GIoU.
_TRIM = 0.05  # The share of an object's weight that its box leaves out at each side.
_FEWEST = 3  # Gaussians
_SLACK = 0.15  # of the box's diagonal


class Embedder(Protocol):
    name: str

    def regions(self, picture: Float[Tensor, "h w 3"], masks: Bool[Tensor, "m h w"]) -> Float[Tensor, "m c"]: ...


@dataclass(frozen=True, eq=False)
class _Cluster:
    points: NDArray[np.float64]
    weights: NDArray[np.float64]
    embedding: NDArray[np.float32]
    """Summed over its views."""
    box: NDArray[np.float64]
    """(2, 3)"""

    @staticmethod
    def of(points: NDArray[np.float64], weights: NDArray[np.float64], embedding: NDArray[np.float32]) -> _Cluster:
        order = points.argsort(axis=0)
        shares = weights[order].cumsum(axis=0) / weights.sum()
        ends = np.stack([(shares < share).sum(axis=0) for share in (_TRIM, 1 - _TRIM)])
        box = np.take_along_axis(np.take_along_axis(points, order, 0), ends, 0)
        # A picture on a wall has no volume, and would overlap nothing.
        return _Cluster(points, weights, embedding, box + np.array([[-0.1], [0.1]]) * np.linalg.norm(box[1] - box[0]))

    @property
    def direction(self) -> NDArray[np.float32]:
        return self.embedding / np.linalg.norm(self.embedding)


def find_objects(gaussians: Gaussians[Tensor], sights: Sequence[Sight], sam: Sam, embedder: Embedder) -> Nodes:
    if not sights:
        return Nodes.none()
    gaussians = subsampled(gaussians)
    # Boxes are square to a camera, so that they do not depend on the splat's frame.
    frame = sights[0].camera.camera_from_world
    centres = frame.apply(gaussians.numpy().means + gaussians.origin)
    clusters: list[_Cluster] = []
    for sight in track(sights, "Finding objects"):
        for new in _clusters_in(gaussians, centres, sight, sam, embedder):
            fits = [float(new.direction @ old.direction) + generalised_iou(new.box, old.box) for old in clusters]
            if max(fits, default=0) > _JOIN:
                old = clusters.pop(int(np.argmax(fits)))
                both = np.vstack([old.points, new.points]), np.hstack([old.weights, new.weights])
                new = _Cluster.of(*both, old.embedding + new.embedding)
            clusters.append(new)
    if not clusters:
        return Nodes.none()
    centroids = [np.average(cluster.points.clip(*cluster.box), 0, cluster.weights) for cluster in clusters]
    sizes = np.array([np.linalg.norm(cluster.box[1] - cluster.box[0]) for cluster in clusters])
    descriptors = np.stack([cluster.direction for cluster in clusters])
    return Nodes(frame.inverse().apply(centroids), sizes, _SLACK * sizes, np.zeros((len(sizes), 2, 3)), descriptors)


def generalised_iou(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Of two boxes, each its low and its high corner."""
    shared = (np.minimum(first[1], second[1]) - np.maximum(first[0], second[0])).clip(min=0).prod()
    union = (first[1] - first[0]).prod() + (second[1] - second[0]).prod() - shared
    hull = (np.maximum(first[1], second[1]) - np.minimum(first[0], second[0])).prod()
    return float(shared / union - 1 + union / hull)


def _clusters_in(
    gaussians: Gaussians[Tensor], centres: NDArray[np.float64], sight: Sight, sam: Sam, embedder: Embedder
) -> list[_Cluster]:
    masks = segments(sam, sight.rgb, _PROMPTS, _standing_out(sight), doubtful=True)
    # What the picture's edge cuts has another centre in every view.
    masks = masks[~at_edge(masks) & (masks & sight.solid).flatten(1).any(dim=1)]
    if not len(masks):
        return []
    # A chosen view may be upside down.
    embeddings = embedder.regions(sight.rgb, masks) + embedder.regions(sight.rgb.flip(0, 1), masks.flip(1, 2))
    weights = lift(gaussians, sight.camera, F.pad(masks.permute(1, 2, 0).float(), (0, 1), value=1))
    weights = weights[:, :-1] * (weights[:, :-1] > 0.5 * weights[:, -1:])
    clusters = []
    for column, embedding in zip(weights.T.double().numpy(force=True), embeddings.numpy(force=True), strict=True):
        if len(rows := np.flatnonzero(column)) >= _FEWEST:
            clusters.append(_Cluster.of(centres[rows], column[rows] / column.sum(), embedding))
    return [cluster for cluster in clusters if (cluster.box[1] > cluster.box[0]).all()]


def _standing_out(sight: Sight) -> Float[Tensor, "h w"]:
    """Where colour or depth differ from the surroundings. Inverse depth is linear across a plane, so planes do not."""
    small = sight.shrunk(4)
    layers = torch.cat([small.rgb, (small.solid / small.depth.clamp_min(1e-30))[..., None]], dim=2).permute(2, 0, 1)
    around = F.avg_pool2d(layers, 17, 1, 8, count_include_pad=False)
    nearer = (layers[3] / around[3].clamp_min(1e-30) - 1).clamp(0, 0.2)
    interest = ((layers - around)[:3].norm(dim=0).clamp(max=0.3) + 2 * nearer).square() * small.solid
    inner = F.pad(torch.ones_like(interest)[4:-4, 4:-4], (4,) * 4) if min(interest.shape) > 8 else 1
    return interest * inner
