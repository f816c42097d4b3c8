"""The objects of a splat as nodes: SAM's masks, lifted to Gaussians and joined across views."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from torch import Tensor

from ns_graphreg.parts import Part
from ns_graphreg.rgbd import Rgbd
from ns_graphreg.scene_graph.nodes import Nodes
from ns_graphreg.thresholds import GraphOptions
from ns_splat.progress import track
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import lift
from ns_splat.scene.similarity import Vectors
from ns_splat.scene.subsample import subsampled
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.vision.sam import Sam
from ns_splat.vision.segments import at_edge, segments


class Embedder(Protocol):
    name: str

    def regions(self, picture: Float[Tensor, "h w 3"], masks: Bool[Tensor, "m h w"]) -> Float[Tensor, "m c"]: ...


@dataclass(frozen=True, eq=False)
class _Cluster:
    """The centres of the Gaussians under one or more masks."""

    points: Vectors
    weights: Vectors
    embedding: NDArray[np.float32]
    """Summed over its views."""
    box: Vectors
    """Its low and its high corner."""

    @staticmethod
    def of(points: Vectors, weights: Vectors, embedding: NDArray[np.float32], trim: float) -> _Cluster:
        order = points.argsort(axis=0)
        shares = weights[order].cumsum(axis=0) / weights.sum()
        ends = np.stack([(shares < share).sum(axis=0) for share in (trim, 1 - trim)])
        box = np.take_along_axis(np.take_along_axis(points, order, 0), ends, 0)
        # A picture on a wall has no volume, and would overlap nothing.
        return _Cluster(points, weights, embedding, box + np.array([[-0.1], [0.1]]) * np.linalg.norm(box[1] - box[0]))

    @property
    def direction(self) -> NDArray[np.float32]:
        return self.embedding / np.linalg.norm(self.embedding)


def find_objects(part: Part, sam: Sam, embedder: Embedder, options: GraphOptions) -> Nodes:
    """The paper's cross-frame association: a mask joins the object that it fits best, or starts a new one."""
    count = options.segmented_views
    views = evenly_spaced(part.views, count) if part.photos else part.views[:count]
    if not views:
        return Nodes.none()
    gaussians = subsampled(part.gaussians)
    # Boxes are square to a camera, so that they do not depend on the splat's frame.
    frame = views[0].camera.camera_from_world
    centres = frame.apply(gaussians.numpy().means + gaussians.origin)
    clusters: list[_Cluster] = []
    for view in track(views, "Finding objects"):
        for new in _clusters_in(gaussians, centres, view, sam, embedder, options):
            fits = [float(new.direction @ old.direction) + generalised_iou(new.box, old.box) for old in clusters]
            if max(fits, default=0) > options.association:
                old = clusters.pop(int(np.argmax(fits)))
                points = np.vstack([old.points, new.points])
                weights = np.hstack([old.weights, new.weights])
                new = _Cluster.of(points, weights, old.embedding + new.embedding, options.box_trim)
            clusters.append(new)
    if not clusters:
        return Nodes.none()
    centroids = [np.average(cluster.points.clip(*cluster.box), 0, cluster.weights) for cluster in clusters]
    sizes = np.array([np.linalg.norm(cluster.box[1] - cluster.box[0]) for cluster in clusters])
    descriptors = np.stack([cluster.direction for cluster in clusters])
    tolerances = options.object_tolerance * sizes
    return Nodes(frame.inverse().apply(centroids), sizes, tolerances, np.zeros((len(sizes), 2, 3)), descriptors)


def generalised_iou(first: Vectors, second: Vectors) -> float:
    """The GIoU of two boxes, each its low and its high corner."""
    shared = (np.minimum(first[1], second[1]) - np.maximum(first[0], second[0])).clip(min=0).prod()
    union = (first[1] - first[0]).prod() + (second[1] - second[0]).prod() - shared
    hull = (np.maximum(first[1], second[1]) - np.minimum(first[0], second[0])).prod()
    return float(shared / union - 1 + union / hull)


def _clusters_in(
    gaussians: Gaussians[Tensor], centres: Vectors, view: Rgbd, sam: Sam, embedder: Embedder, options: GraphOptions
) -> list[_Cluster]:
    masks = segments(sam, view.rgb, options.prompts_per_view, _saliency(view), doubtful=True)
    # What the picture's edge cuts has another centre in every view.
    masks = masks[~at_edge(masks) & (masks & view.solid).flatten(1).any(dim=1)]
    if not len(masks):
        return []
    # A chosen view may be upside down.
    embeddings = embedder.regions(view.rgb, masks) + embedder.regions(view.rgb.flip(0, 1), masks.flip(1, 2))
    weights = lift(gaussians, view.camera, F.pad(masks.permute(1, 2, 0).float(), (0, 1), value=1))
    weights = weights[:, :-1] * (weights[:, :-1] > 0.5 * weights[:, -1:])
    clusters = []
    for column, embedding in zip(weights.T.double().numpy(force=True), embeddings.numpy(force=True), strict=True):
        if len(rows := np.flatnonzero(column)) >= 3:
            clusters.append(_Cluster.of(centres[rows], column[rows] / column.sum(), embedding, options.box_trim))
    return [cluster for cluster in clusters if (cluster.box[1] > cluster.box[0]).all()]


def _saliency(view: Rgbd) -> Float[Tensor, "h w"]:
    """Where colour or depth differ from the surroundings. Inverse depth is linear across a plane, so planes do not."""
    small = view.shrunk(4)
    layers = torch.cat([small.rgb, (small.solid / small.depth.clamp_min(1e-30))[..., None]], dim=2).permute(2, 0, 1)
    around = F.avg_pool2d(layers, 17, 1, 8, count_include_pad=False)
    nearer = (layers[3] / around[3].clamp_min(1e-30) - 1).clamp(0, 0.2)
    interest = ((layers - around)[:3].norm(dim=0).clamp(max=0.3) + 2 * nearer).square() * small.solid
    inner = F.pad(torch.ones_like(interest)[4:-4, 4:-4], (4,) * 4) if min(interest.shape) > 8 else 1
    return interest * inner
