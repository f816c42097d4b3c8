"""View consensus: which masks, in different photos, show one object."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ns_instgs.finding.options import TrackingOptions
from ns_instgs.finding.segmentation import MaskWeights
from ns_splat.progress import track

_Track = tuple[NDArray[np.int64], float]
"""The masks of one object, and their consensus."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """An object, a part of one, or several together. Candidates overlap."""

    rows: NDArray[np.int64]
    masks: NDArray[np.int64]
    consensus: float
    """The masks' summed IoU with the object."""
    embedding: NDArray[np.float32]
    label: int


def track_objects(weights: MaskWeights, order: NDArray[np.int64], options: TrackingOptions) -> list[Candidate]:
    """The tracked objects, each with the Gaussians that its masks' gradient picks. Best agreed first.

    `order` lists the Gaussians so that neighbours in space follow each other.
    """
    points = np.arange(len(order)) // (1 + len(order) // options.max_points)
    pooling = sparse.csr_array((np.ones(len(order), np.float32), (order.astype(np.int32), points.astype(np.int32))))
    sample = replace(weights, seen=weights.seen @ pooling, inside=weights.inside @ pooling)
    tracks = sorted(_tracks(sample, options), key=lambda one: -one[1])
    areas = weights.inside.sum(axis=1)
    found = []
    for masks, consensus in _distinct(sample, tracks, options.duplicate_iou):
        rows = np.flatnonzero(weights.gradient(masks) > 0)
        if len(rows) >= options.min_gaussians:
            embedding = np.sqrt(areas[masks]) @ weights.embeddings[masks]
            label = int(np.bincount(weights.labels[masks]).argmax())
            found.append(Candidate(rows, masks, consensus, embedding / np.linalg.norm(embedding), label))
    return found


def _tracks(weights: MaskWeights, options: TrackingOptions) -> Iterator[_Track]:
    """Each mask that no object explains yet starts a track, which takes the mask that fits it best in every photo."""
    areas = weights.inside.sum(axis=1)
    inside = weights.inside.tocsc()
    seen = weights.seen.T.toarray(order="C")
    explained = areas == 0

    def agreeing(gradient: NDArray[np.float32]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        rows = np.flatnonzero(gradient > 0)
        ones = np.ones(len(rows), np.float32)
        shared = inside[:, rows] @ ones
        shown = (ones @ seen[rows])[weights.photos]
        near = np.flatnonzero(shared > np.maximum(options.agreeing_iou * shown, 0.25 * areas))
        overlaps = shared[near] / (shown[near] + weights.inside[near] @ (gradient < 0))
        order = np.argsort(-overlaps, kind="stable")
        best = order[np.unique(weights.photos[near[order]], return_index=True)[1]]
        best = best[overlaps[best] > options.agreeing_iou]
        return near[best], overlaps[best]

    for seed in track(np.argsort(-areas, kind="stable"), "Tracking objects"):
        if explained[seed]:
            continue
        masks = np.array([seed])
        for _ in range(3):
            before = masks
            masks, overlaps = agreeing(weights.gradient(masks))
            if not len(masks) or np.array_equal(masks, before):
                break
        explained[masks[overlaps > options.duplicate_iou]] = True
        if len(masks):
            yield masks, float(overlaps.sum())


def _distinct(weights: MaskWeights, tracks: list[_Track], iou: float) -> Iterator[_Track]:
    """The tracks that do not nearly repeat an earlier one, with which they would share a mask."""
    seen = weights.seen.sum(axis=0)
    users: dict[int, list[tuple[NDArray[np.int64], float]]] = defaultdict(list)
    for masks, consensus in tracks:
        own = seen * (weights.gradient(masks) > 0)
        total = own.sum()
        rivals = {id(rival): rival for mask in masks for rival in users[mask]}.values()
        if not any(own[theirs].sum() * (1 + iou) > iou * (total + size) for theirs, size in rivals):
            entry = np.flatnonzero(own), total
            for mask in masks:
                users[mask].append(entry)
            yield masks, consensus
